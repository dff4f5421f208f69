from .onnx_reader.importer import from_onnx as from_onnx
