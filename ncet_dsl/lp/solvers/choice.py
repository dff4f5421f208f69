"""Which solver a call uses."""

from typing import cast, get_args

from ncet_dsl.errors import ArgumentError, suggestion
from ncet_dsl.extras import require
from ncet_dsl.lp.solvers.settings import SolverName

_PACKAGES = {"scip": "pyscipopt", "gurobi": "gurobipy"}


def chosen_solver(given: str | None, *, linear: bool = True) -> SolverName:
    """The solver of that name, once it is known to be installed and to take the problem."""
    name, known = (
        ("highs" if linear else "scip") if given is None else given.lower(),
        get_args(SolverName),
    )
    if name not in known:
        raise ArgumentError(f"solver={given!r} is not one of {known}.{suggestion(name, known)}")
    if name == "highs" and not linear:
        raise ArgumentError(
            "HiGHS takes only linear problems here, and this one is quadratic or conic. Use "
            'solver="scip" or solver="gurobi".'
        )
    if name in _PACKAGES:
        require(_PACKAGES[name], name)
    return cast(SolverName, name)
