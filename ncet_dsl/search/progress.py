"""A line of progress for a long optimisation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Report: TypeAlias = Callable[[float, float], None]
"""Takes the best value and the bound so far, of a maximisation."""


@contextmanager
def progress_line(label: str, sign: float, shown: bool | None) -> Iterator[Report]:
    """Show `sign` times the reported numbers. By default, on a terminal and after a second."""
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield lambda value, bound: None  # even a disabled tqdm takes a lock among processes
        return
    from tqdm import tqdm

    with tqdm(
        desc=label,
        bar_format="{desc} {elapsed}{postfix}",
        delay=0 if shown else 1,
        leave=bool(shown),
        miniters=0,
    ) as line:

        def report(value: float, bound: float) -> None:
            line.set_postfix_str(f"best {sign * value:.7g}, bound {sign * bound:.7g}", False)
            line.update(0)

        yield report
