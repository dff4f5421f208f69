from .onnx_reader.importer import from_onnx as from_onnx
from .vnnlib.reader import read_vnnlib as read_vnnlib
from .weights.loading import load_weights as load_weights
from .pytorch.custom import register_torch_converter as register_torch_converter
from .pytorch.importer import from_torch as from_torch
