"""Solve the tasks of optimize.csv with each exact formulation and a plain HiGHS solve."""

from functools import partial

from examples.benchmarks import optimize, optimizers

FORMULATIONS = ("big-m", "partition", "ideal")

if __name__ == "__main__":
    tools = {name: partial(optimizers.plain, formulation=name) for name in FORMULATIONS}
    optimize.main(None, tools, __doc__)
