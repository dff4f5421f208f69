"""A graph as typed Python source.

Each node is spelt as a statement (`statements`). The runs of statements within one scope become a
module (`scopes`), whose repeats become loops (`loops`) and whose values get variables (`bodies`).
Modules that differ only in numbers share a class (`classes`), and `writer` assembles the file.
"""
