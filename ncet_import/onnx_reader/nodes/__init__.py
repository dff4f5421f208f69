"""What converters work with: values, one node with its operands, folding and refusals."""
