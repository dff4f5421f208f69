"""The six primitives that every operator lowers to, over flat vectors."""
