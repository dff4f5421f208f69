"""How each operator is written in ONNX. Needs no `onnx` package."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from ncet_dsl.export import onnx_smooth, onnx_sparse, onnx_steps, onnx_windows
from ncet_dsl.export.onnx_writer import Writer
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Leaf


def onnx_obstacle(graph: Graph, node: Node) -> str | None:
    """Why `to_onnx` cannot write a node, or None if it can."""
    kind = node.operator.kind
    if isinstance(node.operator, Leaf) or not graph.depends_on_input(node.name):
        return None
    if kind not in WRITERS:
        return "it has no ONNX form; write it with the built-in operators"
    if kind in ("conv", "conv_transpose") and graph.depends_on_input(node.operands[1]):
        return "its weight depends on an input, and ONNX has one weight for a whole batch"
    return None


def _plain(op_type: str, out: Writer) -> str:
    return out.add(op_type, *out.aligned())


def _axis(dim: int, rank: int) -> int:
    return dim % rank + 1


def _reduction(op_type: str, out: Writer) -> str:
    axes = [_axis(dim, len(out.shape(0))) for dim in out.operator.dims]
    keep = int(out.operator.keepdim)
    return out.add(op_type, out.x, out.integers(axes), keepdims=keep) if axes else out.x


def _linear(out: Writer) -> str:
    count, rank = len(out.node.operands), len(out.shape(0))
    if rank == 1 and not any(map(out.varies, range(1, count))):
        return out.add("Gemm", *map(out.operand, range(count)), transB=1)
    if out.varies(1):
        rows = out.reshape(out.x, (int(np.prod(out.shape(0)[:-1])), out.shape(0)[-1]))
        product = out.add("MatMul", rows, out.add("Transpose", out.operand(1), perm=(0, 2, 1)))
        y = out.reshape(product, out.node.shape)
    else:
        y = out.add("MatMul", out.x, out.add("Transpose", out.operand(1), perm=(1, 0)))
    return out.add("Add", y, out.with_rank(2, rank)) if count == 3 else y


def _matmul(out: Writer) -> str:
    left, right = out.shape(0), out.shape(1)
    if not out.varies(1) and len(right) <= 2:
        return out.add("MatMul", out.x, out.operand(1))
    rank = max(len(left), len(right), 2)
    columns = out.with_rank(1, rank) if len(right) > 1 else None
    columns = columns or out.reshape(out.operand(1), (1,) * (rank - 2) + (*right, 1))
    product = out.add("MatMul", out.with_rank(0, rank), columns)
    return product if min(len(left), len(right)) > 1 else out.reshape(product, out.node.shape)


def _batch_norm(out: Writer) -> str:
    rank, eps = len(out.node.shape), out.operator.eps
    order = list(range(rank + 1))
    axis = _axis(out.operator.dim, rank)
    order[1], order[axis] = order[axis], order[1]
    x = out.x if axis == 1 else out.add("Transpose", out.x, perm=order)
    fits = out.fits_attribute(eps)
    variance = out.operand(2) if fits else out.real(out.constant(2) + eps)
    operands = x, out.operand(3), out.operand(4), out.operand(1), variance
    y = out.add("BatchNormalization", *operands, epsilon=eps if fits else 0.0)
    return y if axis == 1 else out.add("Transpose", y, perm=order)


def _leaky_relu(out: Writer) -> str:
    slope = float(out.operator.negative_slope)
    if out.fits_attribute(slope):
        return out.add("LeakyRelu", out.x, alpha=slope)
    return out.add("PRelu", out.x, out.real(slope))


def _prelu(out: Writer) -> str:
    x = out.x if out.shape(0) == out.node.shape else _expand(out)
    return out.add("PRelu", x, out.operand(1))


def _clipped(out: Writer, x: str, low: float | None, high: float | None) -> str:
    if low is not None and high is not None:
        low = min(low, high)
    return out.add("Clip", x, *("" if end is None else out.real(end) for end in (low, high)))


def _hard_sigmoid(out: Writer) -> str:
    if out.fits_attribute(1 / 6):
        return out.add("HardSigmoid", out.x, alpha=1 / 6, beta=0.5)
    return out.add("Div", _clipped(out, out.add("Add", out.x, out.real(3)), 0, 6), out.real(6))


def _clamp_between(out: Writer) -> str:
    x, low, high = out.aligned()
    return out.add("Min", out.add("Max", x, low), high)


def _piecewise_linear(out: Writer) -> str:
    """The first value, plus each segment's slope times the distance covered in it."""
    curve = out.operator
    knots = curve.knots
    slopes = [curve.left_slope, *(np.diff(curve.values) / np.diff(knots)), curve.right_slope]
    total = out.real(curve.values[0])
    for (low, high), slope in zip(pairwise([None, *knots, None]), slopes, strict=True):
        start = out.real(knots[0] if low is None else low)
        covered = out.add("Sub", _clipped(out, out.x, low, high), start)
        total = out.add("Add", total, out.add("Mul", covered, out.real(slope)))
    return total


def _permute(out: Writer) -> str:
    dims = out.operator.dims
    return out.add("Transpose", out.x, perm=(0, *(_axis(dim, len(dims)) for dim in dims)))


def _expand(out: Writer) -> str:
    shape = out.node.shape
    return out.add("Expand", out.with_rank(0, len(shape)), out.integers((1, *shape)))


def _concat(out: Writer) -> str:
    axis = _axis(out.operator.dim, len(out.node.shape))
    return out.add("Concat", *map(out.batched, out.node.operands), axis=axis)


def _slice(out: Writer) -> str:
    part, shape = out.operator, out.shape(0)
    axis, end = _axis(part.dim, len(shape)), part.start + part.count * part.step
    if part.step == 0:
        return out.add("Gather", out.x, out.integers([part.start] * part.count), axis=axis)
    settings = part.start, end if end >= 0 else -shape[part.dim] - 1, axis, part.step
    return out.add("Slice", out.x, *(out.integers([setting]) for setting in settings))


def _take(out: Writer) -> str:
    indices, shape = out.operator.indices, out.shape(0)
    axis = _axis(out.operator.dim, len(shape))
    return out.add("Gather", out.x, out.integers(indices % shape[axis - 1]), axis=axis)


def _pad(out: Writer) -> str:
    padding = out.operator.padding
    pairs = [(0, 0)] * (len(out.node.shape) + 1 - len(padding)) + list(padding)
    pads = [pair[side] for side in (0, 1) for pair in pairs]
    return out.add("Pad", out.x, out.integers(pads), out.real(out.operator.value))


_SAME_MEANING = {
    "identity": "Identity",
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "neg": "Neg",
    "relu": "Relu",
    "abs": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "erf": "Erf",
    "sqrt": "Sqrt",
    "reciprocal": "Reciprocal",
    "softplus": "Softplus",
    "sign": "Sign",
    "floor": "Floor",
    "ceil": "Ceil",
    "round": "Round",
}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}

WRITERS: dict[str, Callable[[Writer], str]] = {
    **{kind: partial(_plain, op_type) for kind, op_type in _SAME_MEANING.items()},
    **{kind: partial(_reduction, op_type) for kind, op_type in _REDUCTIONS.items()},
    "linear": _linear,
    "matmul": _matmul,
    "sparse_linear": onnx_sparse.sparse_linear,
    "batch_norm": _batch_norm,
    "conv": onnx_windows.convolution,
    "conv_transpose": onnx_windows.convolution,
    "max_pool": onnx_windows.sliding_pool,
    "avg_pool": onnx_windows.sliding_pool,
    "adaptive_max_pool": onnx_windows.gathered_pool,
    "adaptive_avg_pool": onnx_windows.gathered_pool,
    "leaky_relu": _leaky_relu,
    "prelu": _prelu,
    "clamp": lambda out: _clipped(out, out.x, out.operator.low, out.operator.high),
    "clamp_between": _clamp_between,
    "hardsigmoid": _hard_sigmoid,
    "piecewise_linear": _piecewise_linear,
    "reshape": lambda out: out.reshape(out.x, out.node.shape),
    "permute": _permute,
    "expand": _expand,
    "concat": _concat,
    "slice": _slice,
    "take": _take,
    "pad": _pad,
    "where": lambda out: out.add("Where", out.store(out.operator.mask), *out.aligned()),
    "square": lambda out: out.add("Pow", out.x, out.real(2)),
    "pow": lambda out: out.add("Pow", out.x, out.real(out.operator.exponent)),
    "silu": lambda out: out.add("Mul", out.x, out.add("Sigmoid", out.x)),
    "compare": onnx_steps.compare,
    "kink_slope": onnx_steps.kink_slope,
    "choose": onnx_steps.choose,
    "gelu": onnx_smooth.gelu,
    "derivative": onnx_smooth.derivative,
    "elu": onnx_smooth.elu,
    "softmax": onnx_smooth.softmax,
    "log_softmax": onnx_smooth.log_softmax,
    "layer_norm": onnx_smooth.layer_norm,
}
"""By operator kind, the function that writes a node and gives the name of its result."""
