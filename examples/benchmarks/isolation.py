"""Run a tool in a process of its own, which is killed when it takes too long or too much."""

import contextlib
import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import psutil

from examples.benchmarks.records import Answer, Record

MB = 2**20
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
POLL_SECONDS = 0.25  # a poll takes milliseconds from a tool that uses every core
SETUP_SECONDS = 300.0
# A process that keeps more than this after a task would inflate the next task's peak.
LEFTOVER_MB = 100.0


class Named(Protocol):
    """A task, as far as running it is concerned."""

    @property
    def name(self) -> str:
        """The name that results are filed under."""


Task = TypeVar("Task", bound=Named)

Solve = Callable[[float], Answer]
"""The clocked part of a task, given the time limit in seconds."""

Prepare = Callable[[Task], Solve]
"""A tool: a picklable function that does the unclocked part of a task and returns the rest."""


@dataclass(frozen=True)
class Limits:
    """What one task may take. The process is killed ``grace`` seconds after the time limit."""

    seconds: float
    memory_mb: float
    grace: float = 3.0


def seconds_left(deadline: float) -> float:
    """The time limit to hand a solver that must end by this reading of ``perf_counter``."""
    return max(deadline - time.perf_counter(), 1e-3)


class _Stopped(Exception):
    """The process died, or has to be killed."""

    def __init__(self, status: str, detail: str) -> None:
        self.answer = Answer(status=status, detail=detail)


class Worker(Generic[Task]):
    """Runs one tool's tasks in a warmed-up process, which is replaced only when it has to be."""

    def __init__(self, tool: str, prepare: Prepare[Task], warm_up: Task, limits: Limits) -> None:
        self._tool, self._prepare, self._warm_up, self._limits = (
            tool,
            prepare,
            warm_up,
            limits,
        )
        self._child: _Child | None = None

    def run(self, task: Task) -> Record:
        """Run a task. Whatever goes wrong in it becomes the record's status.

        Raises:
            SystemExit: If the tool fails on the warm-up task, as when it is not installed.
        """
        if self._child is None:
            self._child = _Child(self._prepare, self._limits.memory_mb)
            answer = self._child.run(self._warm_up, Limits(SETUP_SECONDS, self._limits.memory_mb))[
                0
            ]
            if answer.status in ("error", "memory", "timeout"):
                self.close()
                raise SystemExit(f"{self._tool} cannot solve a small problem: {answer.detail}")
            self._child.idle_mb = self._child.resident_mb()
        answer, wall, cpu, peak_mb = self._child.run(task, self._limits)
        if not self._child.reusable():
            self.close()
        return Record(
            tool=self._tool,
            task=task.name,
            time_limit=self._limits.seconds,
            answer=answer,
            wall=wall,
            cpu=cpu,
            peak_mb=peak_mb,
        )

    def close(self) -> None:
        """End the process, and any that it started."""
        if self._child is not None:
            self._child.kill()
            self._child = None


class _Child:
    """The parent's handle on a process that runs ``_serve``."""

    def __init__(self, prepare: Prepare[Task], memory_mb: float) -> None:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, prepare))
        self._process.start()
        far_end.close()
        self._usage = psutil.Process(self._process.pid)
        self._memory_mb = memory_mb
        self._peak_mb = self._cpu = self.idle_mb = 0.0

    def run(self, task: Named, limits: Limits) -> tuple[Answer, float, float, float]:
        """Return the answer, the wall and CPU seconds, and the peak memory in MB."""
        start, cpu_before = time.perf_counter(), self._cpu
        self._peak_mb = 0.0
        try:
            self._pipe.send((task, limits.seconds))
            self._wait(SETUP_SECONDS)
            cpu_before = self._cpu = self._pipe.recv()
            start = time.perf_counter()
            self._wait(limits.seconds + limits.grace)
            answer, wall, self._cpu, own_peak_mb = self._pipe.recv()
            self._check_memory(own_peak_mb)
        except (_Stopped, EOFError, OSError) as stop:
            wall = time.perf_counter() - start
            self.kill()
            died = Answer(status="error", detail=f"ended with code {self._process.exitcode}")
            answer = stop.answer if isinstance(stop, _Stopped) else died
        return answer, wall, self._cpu - cpu_before, self._peak_mb

    def reusable(self) -> bool:
        return self._process.is_alive() and self.resident_mb() < self.idle_mb + LEFTOVER_MB

    def resident_mb(self) -> float:
        total = 0
        for process in _family(self._usage):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / MB

    def kill(self) -> None:
        for process in _family(self._usage):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.join()
        self._pipe.close()

    def _wait(self, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        while not self._pipe.poll(POLL_SECONDS):
            self._cpu = _cpu_seconds(self._usage)
            self._check_memory(self.resident_mb())
            if time.perf_counter() > deadline:
                raise _Stopped("timeout", f"killed after {seconds:g} s")

    def _check_memory(self, used_mb: float) -> None:
        self._peak_mb = max(self._peak_mb, used_mb)
        if used_mb > self._memory_mb:
            raise _Stopped("memory", f"took more than {self._memory_mb:g} MB")


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _cpu_seconds(root: psutil.Process) -> float:
    total = 0.0
    for process in _family(root):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            own = time.process_time() if process.pid == os.getpid() else times.user + times.system
            total += own + times.children_user + times.children_system
    return total


def _serve(pipe: Connection, prepare: Prepare[Task]) -> None:
    # Solvers print from C, and the parent's standard output is for the report alone.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    me = psutil.Process()
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            task, seconds = pipe.recv()
            solve = _prepared(prepare, task)
            gc.collect()
            _reset_peak()
            pipe.send(_cpu_seconds(me))
            start = time.perf_counter()
            try:
                answer = solve(seconds)
            except Exception as error:
                answer = _failure(error)
            pipe.send((answer, time.perf_counter() - start, _cpu_seconds(me), _peak_mb(me)))


def _prepared(prepare: Prepare[Task], task: Task) -> Solve:
    try:
        return prepare(task)
    except Exception as error:
        answer = _failure(error)
        return lambda _: answer


def _failure(error: Exception) -> Answer:
    status = "memory" if isinstance(error, MemoryError) else "error"
    return Answer(status=status, detail=f"{type(error).__name__}: {error}"[:300])


def _reset_peak() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _peak_mb(me: psutil.Process) -> float:
    """The kernel's high-water mark where there is one; elsewhere the parent's samples serve."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) / 1024
    return float(me.memory_info().rss) / MB
