"""Import of ONNX models: read, simplify, convert node by node, and check against onnxruntime."""
