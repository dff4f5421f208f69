# Building
from .dsl.builder import Builder as Builder
from .dsl.ref import Ref as Ref
from .dsl.module import Module as Module
from .dsl.parameter import Parameter as Parameter
from .dsl.parameter import Buffer as Buffer
from .layers.containers import ModuleList as ModuleList
from .layers.containers import ModuleDict as ModuleDict
from .dsl.eager import evaluate as evaluate
from .dsl.emit import apply as apply
from .dsl.emit import get_const as get_const
from .dsl.annotations import typed as typed
from .ir.graph import Graph as Graph
from .ir.node import Node as Node
from .ir.operator import Operator as Operator
from . import layers as layers
from . import extending as extending

# Operators
from .dsl.functions.arithmetic import add as add
from .dsl.functions.arithmetic import sub as sub
from .dsl.functions.arithmetic import mul as mul
from .dsl.functions.arithmetic import div as div
from .dsl.functions.arithmetic import neg as neg
from .dsl.functions.arithmetic import sum as sum
from .dsl.functions.arithmetic import mean as mean
from .dsl.functions.arithmetic import matmul as matmul
from .dsl.functions.arithmetic import linear as linear
from .dsl.functions.modes import identity as identity
from .dsl.functions.modes import dropout as dropout
from .dsl.functions.modes import batch_norm as batch_norm
from .dsl.functions.convolution import conv as conv
from .dsl.functions.convolution import conv_transpose as conv_transpose
from .dsl.functions.convolution import conv1d as conv1d
from .dsl.functions.convolution import conv2d as conv2d
from .dsl.functions.convolution import conv3d as conv3d
from .dsl.functions.convolution import conv_transpose1d as conv_transpose1d
from .dsl.functions.convolution import conv_transpose2d as conv_transpose2d
from .dsl.functions.convolution import conv_transpose3d as conv_transpose3d
from .dsl.functions.pooling import max_pool as max_pool
from .dsl.functions.pooling import avg_pool as avg_pool
from .dsl.functions.pooling import adaptive_max_pool as adaptive_max_pool
from .dsl.functions.pooling import adaptive_avg_pool as adaptive_avg_pool
from .dsl.functions.pooling import max_pool1d as max_pool1d
from .dsl.functions.pooling import max_pool2d as max_pool2d
from .dsl.functions.pooling import max_pool3d as max_pool3d
from .dsl.functions.pooling import avg_pool1d as avg_pool1d
from .dsl.functions.pooling import avg_pool2d as avg_pool2d
from .dsl.functions.pooling import avg_pool3d as avg_pool3d
from .dsl.functions.pooling import adaptive_max_pool1d as adaptive_max_pool1d
from .dsl.functions.pooling import adaptive_max_pool2d as adaptive_max_pool2d
from .dsl.functions.pooling import adaptive_max_pool3d as adaptive_max_pool3d
from .dsl.functions.pooling import adaptive_avg_pool1d as adaptive_avg_pool1d
from .dsl.functions.pooling import adaptive_avg_pool2d as adaptive_avg_pool2d
from .dsl.functions.pooling import adaptive_avg_pool3d as adaptive_avg_pool3d
from .dsl.functions.piecewise import relu as relu
from .dsl.functions.piecewise import leaky_relu as leaky_relu
from .dsl.functions.piecewise import prelu as prelu
from .dsl.functions.piecewise import abs as abs
from .dsl.functions.piecewise import clamp as clamp
from .dsl.functions.piecewise import hardtanh as hardtanh
from .dsl.functions.piecewise import relu6 as relu6
from .dsl.functions.piecewise import hardsigmoid as hardsigmoid
from .dsl.functions.piecewise import piecewise_linear as piecewise_linear
from .dsl.functions.piecewise import maximum as maximum
from .dsl.functions.piecewise import minimum as minimum
from .dsl.functions.piecewise import amax as amax
from .dsl.functions.piecewise import amin as amin
from .dsl.functions.rearrange import reshape as reshape
from .dsl.functions.rearrange import flatten as flatten
from .dsl.functions.rearrange import squeeze as squeeze
from .dsl.functions.rearrange import unsqueeze as unsqueeze
from .dsl.functions.rearrange import permute as permute
from .dsl.functions.rearrange import transpose as transpose
from .dsl.functions.rearrange import expand as expand
from .dsl.functions.rearrange import concat as concat
from .dsl.functions.rearrange import stack as stack
from .dsl.functions.rearrange import split as split
from .dsl.functions.rearrange import chunk as chunk
from .dsl.functions.rearrange import flip as flip
from .dsl.functions.rearrange import pad as pad
from .dsl.functions.indexing import index_select as index_select
from .dsl.functions.indexing import take as take
from .dsl.functions.indexing import where as where
from .dsl.functions.smooth import sigmoid as sigmoid
from .dsl.functions.smooth import tanh as tanh
from .dsl.functions.smooth import erf as erf
from .dsl.functions.smooth import exp as exp
from .dsl.functions.smooth import log as log
from .dsl.functions.smooth import safe_log as safe_log
from .dsl.functions.smooth import softplus as softplus
from .dsl.functions.smooth import sqrt as sqrt
from .dsl.functions.smooth import square as square
from .dsl.functions.smooth import reciprocal as reciprocal
from .dsl.functions.smooth import pow as pow
from .dsl.functions.smooth import gelu as gelu
from .dsl.functions.smooth import silu as silu
from .dsl.functions.smooth import elu as elu
from .dsl.functions.smooth import sin as sin
from .dsl.functions.smooth import cos as cos
from .dsl.functions.attention import softmax as softmax
from .dsl.functions.attention import log_softmax as log_softmax
from .dsl.functions.attention import layer_norm as layer_norm
from .dsl.functions.attention import scaled_dot_product_attention as scaled_dot_product_attention
from .dsl.functions.attention import multi_head_attention as multi_head_attention

# Bounds
from .bounds import Bounds as Bounds
from .api.training import differentiable_bounds as differentiable_bounds
from .api.bounds import output_bounds as output_bounds
from .api.bounds import propagate_bounds as propagate_bounds
from .api.bounds import LinearBounds as LinearBounds
from .api.bounds import linear_bounds as linear_bounds
from .api.input_sets import Ball as Ball
from .api.input_sets import Polytope as Polytope

# The MILP
from .api.milp import form_milp as form_milp
from .milp.cvxpy.encoding import MILPEncoding as MILPEncoding
from .api.support import check_support as check_support
from .api.support import Unsupported as Unsupported
from .api.relaxation import form_relaxation as form_relaxation

# Optimising
from .api.radius import min_adversarial_radius as min_adversarial_radius
from .solving.adversarial import find_adversarial as find_adversarial
from .solving.optimize import maximize as maximize
from .solving.optimize import minimize as minimize
from .solving.optimize import output_range as output_range
from .solving.results import Result as Result
from .solving.solve import solve as solve

# Verifying
from .properties.conditions import Condition as Condition
from .properties.conditions import Term as Term
from .properties.conditions import symbols as symbols
from .properties.property import Property as Property
from .properties.ready_made import equivalence as equivalence
from .properties.ready_made import local_robustness as local_robustness
from .properties.ready_made import monotonicity as monotonicity
from .properties.ready_made import output_within as output_within
from .solving.certification import Certification as Certification
from .solving.certification import certified_accuracy as certified_accuracy
from .solving.verdicts import Verdict as Verdict
from .solving.verify import verify as verify

# Graphs
from .export.onnx_file import to_onnx as to_onnx
from .export.archive_reader import load as load
from .export.archive_writer import save as save
from .graph import compose as compose
from .graph import edit as edit
from .graph import passes as passes
from .graph import query as query
from .graph.networkx_form import from_networkx as from_networkx
from .graph.networkx_form import to_networkx as to_networkx
from .api.views import draw as draw
from .api.views import plot_bound_widths as plot_bound_widths
from .export.summary import summary as summary

# Errors
from .errors import ArgumentError as ArgumentError
from .errors import BroadcastWarning as BroadcastWarning
from .errors import ExactnessContractError as ExactnessContractError
from .errors import FloatingPointWarning as FloatingPointWarning
from .errors import FormatError as FormatError
from .errors import GraphCaptureError as GraphCaptureError
from .errors import GraphError as GraphError
from .errors import InvalidBoundsError as InvalidBoundsError
from .errors import LoweringError as LoweringError
from .errors import MissingExtraError as MissingExtraError
from .errors import NCETError as NCETError
from .errors import ResourceLimitError as ResourceLimitError
from .errors import ShapeError as ShapeError
from .errors import UnsupportedOperatorError as UnsupportedOperatorError
from .errors import WeightsError as WeightsError

__version__: str
