"""The converters, one module for each family of operators."""
