"""A graph in torch: as a trainable module, and as bounds that gradients flow through."""
