"""Tighter bounds for the encoder, which give fewer binaries and smaller big-Ms."""
