# Importing (`ni`)
from .onnx_reader.importer import from_onnx as from_onnx
from .scikit_learn.importer import from_sklearn as from_sklearn
from .vnnlib.reader import read_vnnlib as read_vnnlib
from .weights.loading import load_weights as load_weights
from .pytorch.conversion.custom import register_torch_converter as register_torch_converter
from .pytorch.importer import from_torch as from_torch

# The drop-in for `ncet` (`ni`)
from .dropin import Bounds as Bounds
from .dropin import MILPEncoding as MILPEncoding
from .dropin import form_milp as form_milp
from .errors import ExactnessContractError as ExactnessContractError
from .errors import GraphCaptureError as GraphCaptureError
from .errors import InvalidBoundsError as InvalidBoundsError
from .errors import NCETError as NCETError
from .errors import UnsupportedOperatorError as UnsupportedOperatorError

__version__: str
