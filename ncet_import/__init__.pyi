from .onnx_reader.importer import from_onnx as from_onnx
from .vnnlib.reader import read_vnnlib as read_vnnlib
from .weights.loading import load_weights as load_weights
