"""Benchmarks of ncet-dsl beside other tools, on a folder of networks and properties."""
