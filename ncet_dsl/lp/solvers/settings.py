"""How to run a solver, and how its run ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ArgumentError
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, FEASIBILITY, RELATIVE_GAP
from ncet_dsl.numerics.deadline import NEVER, Deadline

SolverName: TypeAlias = Literal["highs", "scip", "gurobi"]
Ending: TypeAlias = Literal[
    "finished", "stopped", "interrupted", "infeasible", "unbounded", "no optimum", "failed"
]


@dataclass(frozen=True, eq=False)
class Settings:
    """How to run a solver.

    Attributes:
        deadline: When to stop. On a counted clock the run is repeatable.
        start: A feasible point. With one, the solver's own searches for points are cut back.
        target: Stop at the first point whose objective reaches this.
        feasibility: How far a row, a bound or an integer may be off.
        presolve: Whether the solver may simplify the model first.
        report: Called now and then with the best objective and the bound so far.
        goes_on: Called now and then with the bound so far. A false answer stops branch and bound.
        seeks_points: False cuts those searches back without a start too.
        threads: How many threads HiGHS or Gurobi may use. SCIP has one.
        verbose: Whether the solver prints its log.
        options: The solver's own options by name, which are set last.
    """

    deadline: Deadline = NEVER
    solver: SolverName = "highs"
    start: Array | None = None
    target: float = np.inf
    relative_gap: float = RELATIVE_GAP
    absolute_gap: float = ABSOLUTE_GAP
    feasibility: float = FEASIBILITY
    presolve: bool = True
    report: Callable[[float, float], None] | None = None
    goes_on: Callable[[float], bool] | None = None
    seeks_points: bool = True
    threads: int = 1
    verbose: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def wants_heuristics(self) -> bool:
        """Whether the solver should spend time on its own searches for points."""
        return self.seeks_points and self.start is None

    def stops_at(self, value: float, bound: float) -> bool:
        """Report a solver's progress, and tell whether it should stop there."""
        if self.report is not None:
            self.report(value, bound)
        return value >= self.target or not (self.goes_on is None or self.goes_on(bound))


def refuse_option(settings: Settings, name: str) -> ArgumentError:
    """The error for one of the caller's options that the solver does not take."""
    return ArgumentError(
        f"the solver {settings.solver!r} has no option {name!r} that takes "
        f"{settings.options[name]!r}"
    )


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a solver's run ended.

    Attributes:
        ending: "finished" if the solver closed its gap, "stopped" at the deadline or the target,
            "interrupted" on Ctrl-C, and "no optimum" for infeasible or unbounded.
        point: The best feasible point, if there is one.
        bound: An upper bound of the objective within the solver's tolerances, with its constant.
            It is infinite if nothing was proven, and minus infinity for "infeasible".
        detail: Why it failed.
    """

    ending: Ending
    point: Array | None = None
    bound: float = np.inf
    detail: str = ""
