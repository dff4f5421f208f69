"""Archives, ONNX files and pictures."""
