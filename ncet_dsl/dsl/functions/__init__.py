"""The operator functions, with the names and meanings of `torch`, over per-sample axes."""
