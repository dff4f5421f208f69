"""The time and memory of a call in this process."""

import tracemalloc
from collections.abc import Callable
from time import process_time
from typing import TypeVar

Returned = TypeVar("Returned")


def timed(work: Callable[[], Returned]) -> tuple[Returned, float]:
    """What a call returns, and its CPU seconds."""
    start = process_time()
    return work(), process_time() - start


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean CPU time of a call."""
    start = process_time()
    for _ in range(repeats):
        work()
    return (process_time() - start) / repeats


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most memory that a call holds at once, beyond what was held before it."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
