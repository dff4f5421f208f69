"""Which value of the graph, and which sample, each element of a tensor holds."""
