"""Layers that behave differently in training, of which only eval mode is a function."""

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import integer, number
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ops.affine import BatchNorm
from ncet_dsl.ops.rearrange import Identity
from ncet_dsl.shapes.dims import is_definite


@names_user_line
def identity(input: ArrayLike) -> Ref:
    """The same value, as a node of its own."""
    return emit(Identity(), input)


@names_user_line
def dropout(input: ArrayLike, p: float = 0.5, training: bool = False) -> Ref:
    """Eval-mode dropout, which changes nothing. Unlike in torch, `training` defaults to False."""
    if training and number(p, "p") != 0:
        raise ExactnessContractError(
            "dropout in training mode is random, so it is not a function of its input. Pass "
            "training=False, or make the noise an input with bounds."
        )
    return identity(input)


@names_user_line
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
    *,
    dim: int = 0,
) -> Ref:
    """Eval-mode BatchNorm over the channel axis `dim`.

    `momentum` matters only to `graph.to_torch().train()`, which tracks the statistics.
    """
    if training or running_mean is None or running_var is None:
        raise ExactnessContractError(
            "BatchNorm on batch statistics makes each sample depend on the others. Pass "
            "training=False and the running mean and variance."
        )
    weight = _filled_like(running_mean, 1.0) if weight is None else weight
    bias = _filled_like(running_mean, 0.0) if bias is None else bias
    rate = None if momentum is None else number(momentum, "momentum")
    operator = BatchNorm(number(eps, "eps"), integer(dim, "dim"), rate)
    return emit(operator, input, running_mean, running_var, weight, bias)


def _filled_like(model: ArrayLike, value: float) -> ArrayLike:
    shape = as_ref(model).shape
    # The mypy plugin's sizes make no array, and it looks at the shape alone.
    return np.full(shape, value) if is_definite(*shape) else model
