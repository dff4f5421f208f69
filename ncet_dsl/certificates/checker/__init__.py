"""The checker. Read it in this order: arithmetic, forms, network, operators, claims, check."""
