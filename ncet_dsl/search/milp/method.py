"""Choosing the MILP method for some open cases."""

from collections.abc import Callable
from functools import partial

from ncet_dsl.lp.solvers.settings import SolverName
from ncet_dsl.search.incumbent import Incumbent, Maximum
from ncet_dsl.search.method import Method, OpenCases
from ncet_dsl.search.milp.cutoff import CutoffMilp
from ncet_dsl.search.milp.maximum import MaximumMilp
from ncet_dsl.search.milp.models import models


def milp_method(
    cases: OpenCases, incumbent: Incumbent, solver: SolverName, rival_bound: Callable[[], float]
) -> Method:
    """`rival_bound` gives the best bound of the other methods."""
    if not isinstance(incumbent, Maximum):
        return CutoffMilp(incumbent, cases)
    make = partial(models, incumbent, cases.slots, cases.network)
    method = MaximumMilp(incumbent, make, solver, rival_bound)
    if incumbent.problem.is_constrained:
        method.obstacle = "it takes no constraints"
    return method
