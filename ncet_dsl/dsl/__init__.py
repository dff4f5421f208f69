"""`Ref`, the builder, the operator functions and their interpreters."""
