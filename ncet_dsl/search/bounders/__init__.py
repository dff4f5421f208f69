"""The bounders of branch and bound: on inputs or on units, of a program or a folded network."""
