"""Running a module without leaving a trace on it, or on the random generators."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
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
        seen: set[int] = set()
        pending: list[Any] = [module]
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen.add(id(value))
                pending += _parts(value)
                if restore := _restorer(value):
                    stack.callback(restore)
        yield


def _started_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_initialized() else 0


def _parts(value: object) -> list[Any]:
    if isinstance(value, torch.jit.ScriptModule):
        return [*value.parameters(), *value.buffers(), *value.children()]
    if isinstance(value, nn.Module):
        return [vars(value)]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | deque) else []


def _restorer(value: object) -> Callable[[], None] | None:
    if isinstance(value, Tensor):
        return _tensor_restorer(value) if value.layout == torch.strided else None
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
