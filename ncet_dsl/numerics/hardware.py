"""The cores and the device that the call under way may use for its batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ncet_dsl.arrays import IndexArray
from ncet_dsl.numerics.backends import DOUBLE, Backend

Item = TypeVar("Item")
Result = TypeVar("Result")

DEVICE_SPEED = 64
"""A device is taken to be this many times as fast as a core, and to need batches as much larger."""
LEAST_DEVICE_WORK = 2e7
"""A batch of fewer operations is done on a core before a device has started its kernels."""
LEAST_THREAD_WORK = 1e7
"""With fewer operations in each item, threads only wait for one another's Python."""
_LARGEST_KEPT_BYTES = 31 << 20


class Hardware:
    """So many threads, and a device of torch or None."""

    def __init__(self, threads: int = 1, device: str | None = None) -> None:
        self.threads, self.device = threads, device
        self.resources = ExitStack()

    @property
    def speed(self) -> int:
        """How many cores the device stands for, or 1."""
        return 1 if self.device is None else DEVICE_SPEED

    def backend(self, work: float) -> Backend:
        """Where a float64 batch of so many operations is done soonest."""
        return DOUBLE if self.device is None or work < LEAST_DEVICE_WORK else Backend(self.device)

    def chunks(self, items: IndexArray, size: int) -> list[IndexArray]:
        """Even parts, as many for each thread, of up to `size` items for each core's speed."""
        rounds = -(-len(items) // (size * self.speed * self.threads))
        return np.array_split(items, min(rounds * self.threads, len(items))) if rounds else []

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        self.resources.enter_context(threadpool_limits(1))  # BLAS would crowd the cores
        return self.resources.enter_context(ThreadPoolExecutor(self.threads))


_ONE_CORE = Hardware()
_CURRENT: ContextVar[Hardware] = ContextVar("hardware", default=_ONE_CORE)
_IN_POOL = ContextVar("in_pool", default=False)
"""A thread of the pool must not wait for the pool."""


@contextmanager
def using(hardware: Hardware) -> Iterator[None]:
    """Make this the current hardware of the thread, and end its threads after the block."""
    token = _CURRENT.set(hardware)
    try:
        with hardware.resources, Backend(hardware.device).own_precision():
            yield
    finally:
        _CURRENT.reset(token)


def current_hardware() -> Hardware:
    """That of the call that is under way, or else one core."""
    return _CURRENT.get()


def on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], work: float
) -> Iterator[Result]:
    """Like `map`, but side by side if each item takes enough `work`. Few items are taken ahead."""
    hardware = current_hardware()
    if work >= LEAST_THREAD_WORK:
        keep_freed_memory()
    if hardware.threads == 1 or _IN_POOL.get() or work < LEAST_THREAD_WORK:
        yield from map(function, items)
        return
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            context = copy_context()  # which also holds NumPy's error state
            context.run(_IN_POOL.set, True)
            started.append(hardware.pool.submit(context.run, function, item))
            if len(started) > 2 * hardware.threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for future in started:
            future.cancel()


@cache
def keep_freed_memory() -> None:
    """Once so large a block has been freed, glibc stops handing smaller ones back to the system.

    Otherwise every item faults its arrays' pages in anew, which takes a quarter of the time.
    """
    np.empty(_LARGEST_KEPT_BYTES, np.uint8)
