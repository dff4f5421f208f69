"""What converters work with, and the graph that their results go into."""
