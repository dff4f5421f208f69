"""Writing ONNX for an opset that is older than the one which the operators' writers speak."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

from ncet_dsl.export.onnx_writer import Writer
from ncet_dsl.ir.graph import Graph

OLDEST_OPSET = 11


class OpsetWriter(Writer):
    """Spells out each node that the chosen opset lacks, or has in another form."""

    def __init__(self, graph: Graph, dtype: str, chosen: int) -> None:
        super().__init__(graph, dtype)
        self._chosen = chosen

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        if op_type in _OLDER_FORMS and self._chosen < _OLDER_FORMS[op_type][0]:
            return _OLDER_FORMS[op_type][1](self, op_type, *inputs, **attributes)
        return self.add_unchanged(op_type, *inputs, **attributes)

    def add_unchanged(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Write a node that is already in the chosen opset's form."""
        return super().add(op_type, *inputs, **attributes)


def _reduction(out: OpsetWriter, op_type: str, x: str, axes: str, **attributes: Any) -> str:
    return out.add_unchanged(op_type, x, axes=out.tensors.pop(axes).tolist(), **attributes)


def _shape(out: OpsetWriter, op_type: str, x: str, end: int) -> str:
    return out.add("Slice", out.add_unchanged(op_type, x), out.integers([0]), out.integers([end]))


def _softmax(out: OpsetWriter, op_type: str, x: str, axis: int) -> str:
    """Before opset 13 a row is all the axes from `axis` on, so only the last one stands alone."""
    last = len(out.node.shape)
    if axis % (last + 1) == last:
        return out.add_unchanged(op_type, x, axis=last)
    order = list(range(last + 1))
    order[axis], order[last] = order[last], order[axis]
    rows = out.add_unchanged(op_type, out.add("Transpose", x, perm=order), axis=last)
    return out.add("Transpose", rows, perm=order)


def _layer_norm(out: OpsetWriter, _: str, x: str, *affine: str, axis: int, epsilon: float) -> str:
    def mean(value: str) -> str:
        return out.add("ReduceMean", value, out.integers(range(axis, 0)))

    centred = out.add("Sub", x, mean(x))
    variance = mean(out.add("Pow", centred, out.real(2)))
    y = out.add("Div", centred, out.add("Sqrt", out.add("Add", variance, out.real(epsilon))))
    for op_type, operand in zip(("Mul", "Add"), affine, strict=False):
        y = out.add(op_type, y, operand)
    return y


def _gelu(out: OpsetWriter, _: str, x: str, approximate: str) -> str:
    if approximate == "tanh":
        cubic = out.add("Mul", out.add("Pow", x, out.real(3)), out.real(0.044715))
        curve = out.add("Tanh", out.add("Mul", out.add("Add", x, cubic), out.real(sqrt(2 / pi))))
    else:
        curve = out.add("Erf", out.add("Div", x, out.real(sqrt(2))))
    return out.add("Mul", x, out.add("Mul", out.add("Add", curve, out.real(1)), out.real(0.5)))


def _or_equal(out: OpsetWriter, op_type: str, *operands: str) -> str:
    return out.add("Not", out.add("Less" if op_type == "GreaterOrEqual" else "Greater", *operands))


# For each operator, the first opset that has it as it is written, and what to write before that.
_OLDER_FORMS: dict[str, tuple[int, Callable[..., str]]] = {
    "Gelu": (20, _gelu),
    "ReduceMax": (18, _reduction),
    "ReduceMean": (18, _reduction),
    "ReduceMin": (18, _reduction),
    "LayerNormalization": (17, _layer_norm),
    "Shape": (15, _shape),
    "ReduceSum": (13, _reduction),
    "Softmax": (13, _softmax),
    "LogSoftmax": (13, _softmax),
    "GreaterOrEqual": (12, _or_equal),
    "LessOrEqual": (12, _or_equal),
}
