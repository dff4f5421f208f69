"""What a solver's work costs, in the operations that a `Deadline` counts.

The figures are rough timings of HiGHS on one core. They let a caller skip what cannot finish, and
they stand in for the wall clock in a repeatable run.
"""

from math import inf

from ncet_dsl.lp.model import SparseModel
from ncet_dsl.numerics.deadline import Deadline

_PER_ENTRY_VISITED = 10.0
"""A simplex iteration looks at about every entry once, which is slower than a matrix product."""
_ENTRIES_PER_COLUMN = 10
_ITERATIONS_TO_LOAD = 200
"""Copying, scaling and factoring a model, none of which can be interrupted."""
_ITERATIONS_TO_PRESOLVE = 1000
"""Branch and bound's own set-up, before it first looks at the time."""
_ITERATIONS_PER_NODE, _ITERATIONS_PER_POLL, _ITERATIONS_PER_ROOT_POLL = 150, 50, 1000
"""For a solver that does not report its iterations, what passes between two of its callbacks."""
_BRANCHING_OVERHEAD = 20
"""Within branch and bound, cuts and heuristics take far longer than the iterations alone."""


def iteration_cost(nonzeros: int, columns: int) -> float:
    """The operations of one simplex iteration."""
    return _PER_ENTRY_VISITED * (nonzeros + _ENTRIES_PER_COLUMN * columns)


def setup_cost(nonzeros: int, columns: int) -> float:
    """The operations that the simplex method spends before it can be stopped."""
    return _ITERATIONS_TO_LOAD * iteration_cost(nonzeros, columns)


def least_cost(model: SparseModel, deadline: Deadline) -> float:
    """The operations that a solver spends on a model before it can be stopped."""
    iterations = _ITERATIONS_TO_LOAD
    if model.integer.any():
        # Only the wall clock can stop the first LP, which takes about an iteration for each row.
        iterations += _ITERATIONS_TO_PRESOLVE + len(model.rows) * deadline.is_counted
    return iterations * iteration_cost(model.rows.matrix.nnz, model.width)


def wall_seconds(deadline: Deadline) -> float:
    """A solver's own time limit. A repeatable run has none, and is stopped by its count of work."""
    return inf if deadline.is_counted else deadline.seconds_left


class WorkMeter:
    """Charges a deadline for one run of a solver, from the totals that the solver reports."""

    def __init__(self, model: SparseModel, deadline: Deadline) -> None:
        self._deadline, self._cost = deadline, iteration_cost(model.rows.matrix.nnz, model.width)
        self._iterations, self._nodes = 0.0, 0.0
        self._overhead = _BRANCHING_OVERHEAD if model.integer.any() else 1

    def count_iterations(self, iterations: float) -> None:
        """So many simplex iterations have been done in all."""
        self._deadline.charge(max(iterations - self._iterations, 0) * self._cost * self._overhead)
        self._iterations = max(iterations, self._iterations)

    def count_poll(self, nodes: float) -> None:
        """Branch and bound has called back, after so many nodes in all."""
        new, self._nodes = max(nodes - self._nodes, 0), max(nodes, self._nodes)
        between = _ITERATIONS_PER_POLL if nodes else _ITERATIONS_PER_ROOT_POLL
        self._deadline.charge((between + _ITERATIONS_PER_NODE * new) * self._cost)
