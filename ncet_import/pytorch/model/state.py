"""Running a module without leaving a trace on it, or on the random generators."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@contextmanager
def untouched(module: nn.Module) -> Iterator[None]:
    """On leaving, put back the attributes and tensors of `module`, and the global random states.

    A copy would not do: hooks hold the original, and pruned or normalised layers cannot be copied.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(range(_started_gpus())))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for restore in filter(None, map(_restorer, _contents(module))):
            stack.callback(restore)
        yield


def advance_counters(module: nn.Module, call: Callable[[], None], times: int) -> bool:
    """Move the single numbers of `module` as far as `times` calls would. Whether any moves."""
    tables = [table for table in _contents(module) if isinstance(table, dict)]
    before = [(table, key, _number(value)) for table in tables for key, value in table.items()]
    call()
    moves = False
    for table, key, old in before:
        new = _number(table.get(key))
        if old is not None and new is not None and abs(new - old) > 0:
            table[key], moves = table[key] + times * (new - old), True
    return moves


def _number(value: object) -> float | None:
    if type(value) is Tensor and value.numel() == 1:
        value = value.item()
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _contents(module: nn.Module) -> list[Any]:
    seen: dict[int, Any] = {}
    pending: list[Any] = [module]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            pending += _parts(value)
    return list(seen.values())


def _started_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_initialized() else 0


def _parts(value: object) -> list[Any]:
    if isinstance(value, torch.jit.ScriptModule):
        return [*value.parameters(), *value.buffers(), *value.children()]
    if isinstance(value, nn.Module):
        return [vars(value), *(vars(item) for item in vars(value).values() if _is_helper(item))]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | deque) else []


def _is_helper(value: object) -> bool:
    """Whether it is a plain object such as a running average, and no logger, lock or the like."""
    package = type(value).__module__.partition(".")[0]
    is_foreign = package == "torch" or package in sys.stdlib_module_names
    return hasattr(value, "__dict__") and (not is_foreign or isinstance(value, SimpleNamespace))


def _restorer(value: object) -> Callable[[], None] | None:
    if isinstance(value, Tensor):
        return _tensor_restorer(value) if value.layout == torch.strided else None
    if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
        return partial(np.copyto, value, value.copy())
    if not isinstance(value, dict | set | list | deque):
        return None
    saved: Any = copy(value)

    def refill() -> None:
        # Some containers are frozen, so only those that changed are written to.
        if _identities(value) != _identities(saved):
            value.clear()
            (value.update if isinstance(value, dict | set) else value.extend)(saved)

    return refill


def _identities(container: Any) -> list[int]:
    return [id(item) for item in (*container, *_parts(container))]


def _tensor_restorer(tensor: Tensor) -> Callable[[], None]:
    data, saved = tensor.data, tensor.detach().clone()

    def restore() -> None:
        if not torch.equal(data, saved):
            data.copy_(saved)
        if not tensor.is_quantized and not tensor.is_set_to(data):
            tensor.data = data

    return restore
