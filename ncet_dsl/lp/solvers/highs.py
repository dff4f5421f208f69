"""The adapter for HiGHS."""

from threading import Event

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.highs_instance import HighsInstance
from ncet_dsl.lp.solvers.settings import Ending, Outcome, Settings, refuse_option
from ncet_dsl.lp.work import WorkMeter, wall_seconds

_ENDINGS: dict[str, Ending] = {
    "kOptimal": "finished",
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kUnboundedOrInfeasible": "no optimum",
    "kTimeLimit": "stopped",
    "kInterrupt": "stopped",
    "kIterationLimit": "stopped",
    "kSolutionLimit": "stopped",
}

_SPARSIFY = 1 << 14
"""On dense layers this rule of presolve takes cubic time, and never looks at the time limit."""

# On a network, these cost more time than they save in nodes.
_FOR_NETWORKS: dict[str, bool | int] = {
    "mip_allow_restart": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 0,
    "mip_detect_symmetry": False,
    "mip_heuristic_run_feasibility_jump": False,
}
_FEW_HEURISTICS: dict[str, bool | int] = {
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_find_analytic_centre": False,
}


def run(model: SparseModel, settings: Settings, interrupt: Event) -> Outcome:
    """Solve a linear model."""
    solver, meter = _configured(settings), WorkMeter(model, settings.deadline)
    if not solver.load(model):
        return Outcome("failed", detail="HiGHS refused the model's numbers")

    def must_stop() -> bool:
        return interrupt.is_set() or not settings.deadline.seconds_left

    def at_node(value: float, bound: float, nodes: int) -> bool:
        meter.count_poll(nodes)
        return settings.stops_at(value, bound) or must_stop()

    def at_iteration(iterations: int) -> bool:
        meter.count_iterations(iterations)
        return must_stop()

    has_integers = bool(model.integer.any())
    if has_integers:
        solver.watch_branching(at_node)
        if settings.start is not None:
            solver.set_start(settings.start)
    else:
        solver.watch_simplex(at_iteration)
    status = solver.run(wall_seconds(settings.deadline), settings.threads)
    ending = _ENDINGS.get(status, "failed")
    point = solver.solution()[0] if solver.has_point else None
    if has_integers:
        bound = solver.branching_bound
    else:
        bound = solver.value if ending == "finished" else np.inf
    return Outcome(ending, point, bound, f"HiGHS ended with {status}")


def plain_optimum(model: SparseModel, most_nodes: int) -> Array | None:
    """The point that HiGHS calls optimal with its own defaults, as in a user's plain solve."""
    solver = HighsInstance({"mip_max_nodes": most_nodes})
    return solver.solution()[0] if solver.load(model) and solver.run() == "kOptimal" else None


def _configured(settings: Settings) -> HighsInstance:
    # An older HiGHS lacks some of these names, and does without them.
    solver = HighsInstance(
        {
            "mip_rel_gap": settings.relative_gap,
            "mip_abs_gap": settings.absolute_gap,
            "mip_feasibility_tolerance": settings.feasibility,
            "primal_feasibility_tolerance": settings.feasibility / 10,
            "presolve": "choose" if settings.presolve else "off",
            "small_matrix_value": 1e-12,
            "presolve_rule_off": _SPARSIFY,
            **_FOR_NETWORKS,
            **({} if settings.wants_heuristics else _FEW_HEURISTICS),
            "output_flag": settings.verbose,
        }
    )
    for name in solver.set_options(settings.options):
        raise refuse_option(settings, name)
    return solver
