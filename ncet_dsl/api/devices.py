"""The `device` option of the public calls."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

from ncet_dsl.errors import ArgumentError
from ncet_dsl.numerics.hardware import Hardware, using

P = ParamSpec("P")
Answer = TypeVar("Answer")

Device: TypeAlias = Any
"""None, a name such as "cuda" or "cuda:1", or a `torch.device`."""


def on_device(function: Callable[P, Answer]) -> Callable[P, Answer]:
    """Run a function on the hardware that its keyword option `device` names."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Answer:
        with using(Hardware(device=chosen_device(kwargs.get("device")))):
            return function(*args, **kwargs)

    return call


def chosen_device(
    device: Device,
    repeatable: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
) -> str | None:
    """Torch's full name of a GPU that works, or None for the CPU."""
    if device is None or str(device) == "cpu":
        return None
    kind, _, number = str(device).partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ArgumentError(
            f'device={device!r} is not "cpu", "cuda" or "cuda:N". Proofs need float64, and only '
            "CUDA devices have been checked for them."
        )
    if repeatable:
        raise ArgumentError("a repeatable search takes no device: a GPU adds up in any order")
    if executor is not None or (workers or 1) > 1:
        raise ArgumentError("a call runs on a device or on workers, but not on both")
    import torch

    if not (count := torch.cuda.device_count()):
        build = f"torch {torch.__version__}"
        raise ArgumentError(f"device={device!r}, but {build} finds no CUDA device")
    if number and int(number) >= count:
        raise ArgumentError(f"device={device!r}, but the last CUDA device is cuda:{count - 1}")
    return f"cuda:{int(number) if number else torch.cuda.current_device()}"
