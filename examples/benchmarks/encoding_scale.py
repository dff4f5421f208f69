"""Time and memory of `form_milp` on networks of a usual size and of ten times as many weights."""

from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from tabulate import tabulate

import ncet_dsl as nd
from examples.benchmarks.measuring import cpu_seconds, peak_megabytes, timed


def layered(width: int, depth: int, *, residual: bool = False) -> nd.Graph:
    """Seeded ReLU layers of one width. Residual ones change their operand only a little."""
    random, builder = np.random.default_rng(0), nd.Builder()
    value: nd.Ref = builder.input("x", (width,))
    for _ in range(depth):
        weight = random.normal(0, width**-0.5, (width, width))
        hidden = nd.relu(nd.linear(value, weight, random.normal(0, 0.1, width)))
        value = value + hidden / depth if residual else hidden
    return builder.build(y=nd.sum(value))


FAMILIES: dict[str, Callable[[int], nd.Graph]] = {
    "wide": lambda size: layered(round(200 * size**0.5), 3),
    "deep": lambda size: layered(30, 10 * size, residual=True),
    "chain": lambda size: layered(2, 50 * size, residual=True),
}


def measure(graph: nd.Graph) -> tuple[int, float, float, float]:
    """Nonzeros, CPU seconds to encode and for CVXPY to compile, and the encoding's peak MB."""
    encode = partial(nd.form_milp, graph, (-0.2, 0.2))
    encoding, encoded = timed(encode)
    compiled = cpu_seconds(
        lambda: cp.Problem(cp.Minimize(0), encoding.constraints).get_problem_data(cp.HIGHS)
    )
    return encoding.stats.nonzeros, encoded, compiled, peak_megabytes(encode)


def main() -> None:
    """Print the table."""
    measure(layered(2, 2))
    rows = [(name, k, *measure(make(k))) for name, make in FAMILIES.items() for k in (1, 10)]
    header = ["Network", "Size", "Nonzeros", "Encode (s)", "Compile (s)", "Peak (MB)"]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
