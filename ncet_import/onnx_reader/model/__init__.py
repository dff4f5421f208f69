"""The ONNX model before conversion: its file, limits, element types, inputs and outputs."""
