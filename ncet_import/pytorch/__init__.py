"""The PyTorch importer: it runs a module once, and converts each operator as it is dispatched."""
