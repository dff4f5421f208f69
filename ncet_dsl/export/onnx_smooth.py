"""How the smooth and rowwise operators that have attributes are written in ONNX."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.export.onnx_writer import Writer
from ncet_dsl.primitives.derivative_curves import Functions, derivative_at

_GELU_OPSET = 20


def gelu(out: Writer) -> str:
    out.opset = max(out.opset, _GELU_OPSET)
    return out.add("Gelu", out.x, approximate=out.operator.approximate)


def elu(out: Writer) -> str:
    alpha = float(out.operator.alpha)
    if out.fits_attribute(alpha):
        return out.add("Elu", out.x, alpha=alpha)
    return out.add("PRelu", out.add("Elu", out.x), out.real(alpha))


@dataclass(frozen=True)
class _Value:
    """A value of the model, on which arithmetic writes nodes."""

    out: Writer
    name: str

    def then(self, op_type: str, *others: "_Value | float") -> "_Value":
        names = [o.name if isinstance(o, _Value) else self.out.real(o) for o in others]
        return _Value(self.out, self.out.add(op_type, self.name, *names))

    def __add__(self, other: "_Value | float") -> "_Value":
        return self.then("Add", other)

    def __mul__(self, other: "_Value | float") -> "_Value":
        return self.then("Mul", other)

    def __rtruediv__(self, other: float) -> "_Value":
        return self.then("Reciprocal") * other

    __radd__ = __add__


def derivative(out: Writer) -> str:
    library = Functions(
        exp=lambda x: x.then("Exp"),
        tanh=lambda x: x.then("Tanh"),
        erf=lambda x: x.then("Erf"),
        clip=lambda x, low, high: x.then("Clip", low, high),
    )
    operator = out.operator
    return str(derivative_at(operator.function, operator.order, _Value(out, out.x), library).name)


def _axis(out: Writer) -> int:
    return int(out.operator.dim) % len(out.node.shape) + 1


def softmax(out: Writer) -> str:
    scores, mask = out.x, out.operator.mask
    if mask is not None:
        scores = out.add("Add", scores, out.store(np.where(mask, 0, -np.inf).astype(out.dtype)))
    return out.add("Softmax", scores, axis=_axis(out))


def log_softmax(out: Writer) -> str:
    return out.add("LogSoftmax", out.x, axis=_axis(out))


def layer_norm(out: Writer) -> str:
    shape, eps = out.operator.normalized_shape, float(out.operator.eps)
    affine = [out.operand(position) for position in range(1, len(out.node.operands))]
    x = out.x
    if not out.fits_attribute(eps):
        # Scaling the input by s acts as dividing eps by s squared, so eps can be 1.
        x, eps = out.add("Div", x, out.real(np.sqrt(eps))), 1.0
    affine = affine or [out.real(np.ones(shape))]
    return out.add("LayerNormalization", x, *affine, axis=-len(shape), epsilon=eps)
