"""Running calls on worker processes or on any executor, with large shared values sent once."""

import contextlib
import importlib
import multiprocessing
import os
import pickle
import signal
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ncet_dsl.errors import ArgumentError, NCETError
from ncet_dsl.extras import require

Item = TypeVar("Item")
Result = TypeVar("Result")
Value = TypeVar("Value")

ATTEMPTS = 3
"""How often a call is made before its failure is reported."""
_KEPT_VALUES = 4
_received: OrderedDict[str, Any] = OrderedDict()
_received_lock = threading.Lock()


class Shared(Generic[Value]):
    """A value that travels only to the workers that turn out not to have it."""

    def __init__(self, value: Value) -> None:
        self.value, self.key = value, uuid.uuid4().hex

    @cached_property
    def pickled(self) -> bytes:
        return pickle.dumps(self.value, pickle.HIGHEST_PROTOCOL)


class _Missing:
    """A worker's answer when it lacks the shared value."""


@dataclass(frozen=True, eq=False)
class _Call:
    function: Callable[[Any, Any], Any]
    shared: Shared[Any]
    item: Any
    failures: int = 0


class Workers:
    """Makes calls `function(shared value, item)` elsewhere, and makes again those that are lost.

    Processes of its own are spawned at the first call and ended on exit. An executor that it is
    given is left running.

    Attributes:
        count: How many calls are worth having under way.
    """

    def __init__(self, count: int | None, executor: Executor | None) -> None:
        self.count = count or (1 if executor is None else _capacity(executor))
        self._executor, self._own = executor, executor is None
        self._calls: dict[Future[Any], _Call] = {}
        self._greetings: list[Future[Any]] = []

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()
        for greeting in self._greetings:
            greeting.cancel()
        self._end_processes()

    def __len__(self) -> int:
        return len(self._calls)

    def ready(self, modules: tuple[str, ...]) -> bool:
        """Whether a worker has loaded `modules`. The first call wakes them, and does not wait."""
        if not self._greetings:
            self._greetings = [self._start(_load, modules) for _ in range(self.count)]
        return any(greeting.done() for greeting in self._greetings)

    def submit(
        self, function: Callable[[Value, Any], Any], shared: Shared[Value], item: Any
    ) -> None:
        """Start a call. The function must be importable."""
        self._send(_Call(function, shared, item), with_value=False)

    def collect(self, timeout: float | None, *others: Future[Any]) -> list[tuple[Any, Any]]:
        """Wait for a call or another future. Give each ended call's item, and its outcome."""
        ended = []
        done, _ = wait([*self._calls, *others], timeout, FIRST_COMPLETED)
        for future in done.difference(others):
            call = self._calls.pop(future)
            try:
                result = future.result()
            except Exception as error:
                if isinstance(error, NCETError) or call.failures + 1 >= ATTEMPTS:
                    ended.append((call.item, error))
                else:
                    self._send(_Call(call.function, call.shared, call.item, call.failures + 1))
                continue
            if isinstance(result, _Missing):
                self._send(call)
            else:
                ended.append((call.item, result))
        return ended

    def abandon(self) -> None:
        """Stop waiting for the calls under way."""
        calls, self._calls = self._calls, {}
        for future in calls:
            future.cancel()

    def _send(self, call: _Call, *, with_value: bool = True) -> None:
        pickled = call.shared.pickled if with_value else None
        self._calls[self._start(_run, call.function, call.shared.key, pickled, call.item)] = call

    def _start(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._executor is None:
            context = multiprocessing.get_context("spawn")
            self._executor = ProcessPoolExecutor(self.count, context, _prepare_process)
        try:
            return self._executor.submit(function, *arguments)
        except Exception as error:  # shut down, or broken by the death of a process
            self._end_processes()
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def _end_processes(self) -> None:
        if self._own and isinstance(self._executor, ProcessPoolExecutor):
            # Before Python 3.14 there is no public way to end a call that has begun.
            for process in list((self._executor._processes or {}).values()):
                process.kill()
            # While our end is open, the executor waits for ever for a result that was half sent.
            self._executor._result_queue._writer.close()  # type: ignore[attr-defined]
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


def run_many(
    function: Callable[[Value, Item], Result],
    shared: Value,
    items: Iterable[Item],
    *,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Iterator[tuple[Item, Result | Exception]]:
    """Yield each item with `function(shared, item)`, in the order in which they finish.

    A call that fails, or keeps losing its worker, yields its exception, and the others go on.
    """
    with Workers(workers, executor) as pool:
        if executor is None and pool.count == 1:
            yield from ((item, _attempt(function, shared, item)) for item in items)
            return
        value = Shared(shared)
        for item in items:
            pool.submit(function, value, item)
            while len(pool) >= pool.count:
                yield from pool.collect(None)
        while len(pool):
            yield from pool.collect(None)


@contextlib.contextmanager
def dask_executor(address: str, *, timeout: float = 10.0) -> Iterator[Executor]:
    """An executor on the Dask scheduler at `address`, connected for the length of the block."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"no Dask scheduler answers at {address!r}: {error}") from error
    with client:
        yield client.get_executor(pure=False)


def _capacity(executor: Executor) -> int:
    """Executors have no public size, so look where the common ones keep it."""
    if hasattr(client := getattr(executor, "_client", None), "nthreads"):
        return max(1, sum(client.nthreads().values()))  # type: ignore[union-attr]
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def _attempt(function: Callable[[Value, Item], Result], shared: Value, item: Item) -> Any:
    try:
        return function(shared, item)
    except Exception as error:
        return error


def _prepare_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends us
    import numpy  # noqa: F401  (a library's threads can be limited only once it is loaded)

    threadpool_limits(1)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process leaks
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A parent that is killed cannot end its workers, but its end of their pipe closes."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _load(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)


def _run(function: Callable[[Any, Any], Any], key: str, pickled: bytes | None, item: Any) -> Any:
    with _received_lock:
        if key not in _received:
            if pickled is None:
                return _Missing()
            _received[key] = pickle.loads(pickled)
            if len(_received) > _KEPT_VALUES:
                _received.popitem(last=False)
        _received.move_to_end(key)
        value = _received[key]
    return function(value, item)
