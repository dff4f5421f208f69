"""Loading trained weights into a graph."""
