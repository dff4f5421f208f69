"""Checking the imported graph against onnxruntime."""
