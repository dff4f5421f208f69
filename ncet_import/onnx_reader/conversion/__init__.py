"""Converting a whole model, node by node, into a graph."""
