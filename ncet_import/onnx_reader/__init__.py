"""Import of ONNX models: read, simplify, convert node by node, and check against onnxruntime.

Each folder imports only from those before it: `model`, `nodes`, `converters`, `conversion`,
`checking`.
"""
