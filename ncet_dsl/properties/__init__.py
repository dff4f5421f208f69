"""What is claimed of a network: conditions, input sets and properties."""
