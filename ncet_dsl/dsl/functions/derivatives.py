"""Derivatives of one value in another. They are `Ref`s, so they can be bounded, or taken again."""

from math import prod

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.differentiation import rules
from ncet_dsl.dsl.differentiation.linearization import Linearization, ancestors, reshaped
from ncet_dsl.dsl.emit import adopt, emit, interpreter_of, names_user_line
from ncet_dsl.dsl.functions.rearrange import stack
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, GraphError, ResourceLimitError, ShapeError
from ncet_dsl.ops.rearrange import Expand
from ncet_dsl.shapes.dims import Shape, differ, shapes_differ

MOST_JACOBIAN_PASSES = 1024
"""A Jacobian copies the network once for each of its rows, or each of its columns if fewer."""


@names_user_line
def grad(output: Ref, input: Ref) -> Ref:
    """The gradient of `output`, which has one element, in `input`. It has the shape of `input`.

    `input` is any value that `output` was computed from. On a kink, running gives one subgradient
    and bounds cover them all. A function that jumps counts as flat, as in torch.
    """
    y = as_ref(output)
    if differ(prod(y.shape), 1):
        raise ShapeError(
            f"grad needs an output of one element, not of shape {y.shape}. Take nd.sum of it, or "
            "use nd.jacobian."
        )
    return _linearized("grad", y, input).backward(emit(Expand((1,) * y.ndim), 1.0))


@names_user_line
def jvp(output: Ref, input: Ref, direction: ArrayLike) -> Ref:
    """The rate at which `output` changes as `input` moves along `direction`.

    That is the Jacobian times `direction`, which has the shape of `input` and may itself depend on
    it, as the dynamics do in a Lie derivative. The result has the shape of `output`.
    """
    linearization = _linearized("jvp", output, input)
    return linearization.forward(_shaped("jvp: the direction", direction, input.shape))


@names_user_line
def vjp(output: Ref, input: Ref, weights: ArrayLike) -> Ref:
    """The gradient of `sum(weights * output)` in `input`, with `weights` held fixed."""
    linearization = _linearized("vjp", output, input)
    return linearization.backward(_shaped("vjp: the weights", weights, as_ref(output).shape))


@names_user_line
def jacobian(output: Ref, input: Ref) -> Ref:
    """The derivative of each element of `output` in each element of `input`.

    Its shape is `output.shape + input.shape`. The Hessian of `v` is `jacobian(grad(v, x), x)`.
    """
    y, linearization = as_ref(output), _linearized("jacobian", output, input)
    shape = (*y.shape, *input.shape)
    if not linearization.is_connected:
        return emit(Expand(shape), adopt(as_ref(input)._interpreter, as_ref(0.0)))
    rows, columns = prod(y.shape), prod(input.shape)
    if min(rows, columns) > MOST_JACOBIAN_PASSES:
        raise ResourceLimitError(
            f"a {rows} by {columns} Jacobian takes {min(rows, columns)} copies of the network, "
            f"past the limit of {MOST_JACOBIAN_PASSES}. Use nd.jvp or nd.grad for a part of it."
        )
    if rows <= columns:
        return reshaped(stack([linearization.backward(e) for e in _basis(y.shape)]), shape)
    return reshaped(stack([linearization.forward(e) for e in _basis(input.shape)], -1), shape)


def _basis(shape: Shape) -> list[Ref]:
    return [as_ref(row.reshape(shape)) for row in np.eye(prod(shape))]


def _shaped(what: str, value: ArrayLike, shape: Shape) -> Ref:
    ref = as_ref(value)
    if shapes_differ(ref.shape, shape):
        raise ShapeError(f"{what} must have shape {shape}, not {ref.shape}")
    return ref


def _linearized(function: str, output: Ref, input: Ref) -> Linearization:
    if not isinstance(input, Ref) or not as_ref(input)._interpreter.precedence:
        raise ArgumentError(
            f"{function} differentiates in a Ref of a builder or of nd.evaluate, and "
            f"this {type(input).__name__} belongs to neither"
        )
    y, x = as_ref(output), as_ref(input)
    interpreter = interpreter_of([x, y])
    y, x = adopt(interpreter, y), adopt(interpreter, x)
    linearization = Linearization(y, x, rules.partials)
    if not linearization.is_connected and interpreter.definition(x) and _sources(x) & _sources(y):
        raise GraphError(
            f"{function}: the output was not computed from this value, though the two share an "
            "input. Each x[0] or x * 2 is a new value: differentiate in x and index the result, "
            "or compute the output from the very Ref that you pass."
        )
    return linearization


def _sources(ref: Ref) -> set[object]:
    """The given values that `ref` was computed from, but for a builder's constants."""
    interpreter = ref._interpreter
    given = [found for found in ancestors(ref) if interpreter.definition(found) is None]
    return {interpreter.key_of(found) for found in given if found.is_constant == ref.is_constant}
