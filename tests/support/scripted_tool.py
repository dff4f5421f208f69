"""A benchmark tool that does what its task's name says. It is light, as each worker imports it."""

import os
import time
from dataclasses import dataclass

from examples.benchmarks.records import Answer


@dataclass(frozen=True)
class Script:
    name: str


def scripted(task):
    if task.name == "unreadable":
        raise ValueError("cannot read this")

    def solve(time_limit):
        if task.name == "crash":
            os._exit(7)
        ballast = b"x" * (300 * 2**20 if task.name.startswith("large") else 0)
        if task.name.endswith("hang"):
            time.sleep(600)
        return Answer(status="optimal", value=len(ballast), detail=str(os.getpid()))

    return solve
