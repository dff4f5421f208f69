"""Which complete methods race on some open cases, chosen by the problem's structure."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.bounding.folded.derivatives import DerivativeBounds
from ncet_dsl.bounding.tuning import MOST_SPLIT_INPUTS
from ncet_dsl.lp.solvers.settings import SolverName
from ncet_dsl.numerics.deadline import NEVER
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.folded_inputs import FoldedInputBounder
from ncet_dsl.search.bounders.program_inputs import ProgramInputBounder
from ncet_dsl.search.bounders.program_units import ProgramUnitBounder
from ncet_dsl.search.branching import INPUT_SPLITTING, UNIT_BRANCHING, Branching
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method, OpenCases
from ncet_dsl.search.milp.method import MilpMethod
from ncet_dsl.search.presolved_branching import PresolvedBranching
from ncet_dsl.search.workers.dealer import Dealer

MethodName: TypeAlias = Literal["auto", "branching", "milp"]

_WIDEST_BOX = 1e100


@dataclass(frozen=True)
class SearchOptions:
    """What the caller chooses: the methods that may run, the MILP solver, and any workers."""

    method: MethodName = "auto"
    solver: SolverName = "highs"
    dealer: Dealer | None = None


class Entrants:
    """The complete methods for some cases.

    Attributes:
        favourites: Those that usually win on a problem of this size and shape.
        outsiders: The others, which get little time until they show that they do better.
    """

    def __init__(self, cases: OpenCases, incumbent: Incumbent, options: SearchOptions) -> None:
        self._cases, self._incumbent, self._dealer = cases, incumbent, options.dealer
        network, problem = cases.network, cases.problem
        self._inputs = network.inputs if network else int(np.count_nonzero(problem.radius))
        self.favourites, self.outsiders = self._branchings()
        self._own = branchings = [*self.favourites, *self.outsiders]
        if options.method != "branching" and not problem.program.inexact_slots:
            rival = partial(_least_bound, branchings)
            self._enter_milp(MilpMethod(cases, incumbent, options.solver, rival), options.method)
        for methods in (self.favourites, self.outsiders):
            methods[:] = [method for method in methods if method.share]

    def _branchings(self) -> tuple[list[Method], list[Method]]:
        cases, network, inputs = self._cases, self._cases.network, self._inputs
        branching = partial(Branching, incumbent=self._incumbent, dealer=self._dealer)
        on_units: Method
        if network is None:
            on_inputs = branching(
                INPUT_SPLITTING,
                partial(ProgramInputBounder, cases.problem, cases.limits, cases.slots),
            )
            on_units = branching(UNIT_BRANCHING, partial(ProgramUnitBounder, cases))
        else:
            on_inputs = branching(
                INPUT_SPLITTING, partial(FoldedInputBounder, network, cases.limits)
            )
            on_units = PresolvedBranching(network, cases.limits, self._incumbent, self._dealer)
        on_inputs.share, on_units.share = tuning.INPUT_SPLITTING_SHARE, tuning.UNIT_BRANCHING_SHARE
        if not 0 < inputs <= tuning.SOME_INPUTS:
            # Where units read few inputs each, splitting the inputs may still be the way.
            may_split = network is None and 0 < inputs <= MOST_SPLIT_INPUTS
            return [on_units], [on_inputs] if may_split else []
        if network is not None and network.units <= 2 * inputs:
            return [on_units, on_inputs], []
        if inputs <= tuning.FEW_INPUTS:
            on_units.share *= tuning.FEW_INPUTS_RIVAL_SHARE
            return [on_inputs], [on_units]
        return [on_inputs, on_units], []

    def _enter_milp(self, milp: Method, chosen: MethodName) -> None:
        has_few_inputs = self._inputs <= tuning.FEW_INPUTS
        milp.share *= tuning.FEW_INPUTS_MILP_SHARE if has_few_inputs else tuning.MILP_SHARE
        if chosen == "milp":
            self.favourites, self.outsiders = [milp], []
        elif not has_few_inputs and self._derivatives and self._derivatives.seem_concave:
            self.favourites, self.outsiders = [milp], [*self.favourites, *self.outsiders]
        else:
            self.outsiders.append(milp)

    @cached_property
    def _derivatives(self) -> DerivativeBounds | None:
        network = self._cases.network
        if network is None or len(network.weights) > network.units + 1:
            return None
        return DerivativeBounds(network, NEVER.within(0.0))

    def retire_if_blurred(self, method: Method) -> None:
        """End a maximisation's branching once its bound is as near as its rounding allows."""
        best, problem = self._incumbent, self._cases.problem
        if (
            best.gap is None
            or method.obstacle
            or method not in self._own
            or method.spent <= tuning.PATIENCE_SECONDS
        ):
            return
        is_vast = np.abs([problem.lower, problem.upper]).max() > _WIDEST_BOX
        drift = self._derivatives.drift if self._derivatives else np.inf if is_vast else 0.0
        if not method.bound - best.value > 4 * drift:
            method.obstacle = "the box is so wide that rounding is larger than the gap"


def _least_bound(methods: list[Method]) -> float:
    return min(method.bound for method in methods)
