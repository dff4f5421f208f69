"""The warning that an answer over the reals may not hold for the source model's own arithmetic."""

import warnings
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from ncet_dsl.arrays import Interval
from ncet_dsl.bounding.float_faults.rounded_intervals import Finding, FloatFault, first_fault
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.program.plan import plan_of
from ncet_dsl.bounding.program.propagation import enclose
from ncet_dsl.bounding.regions import Region
from ncet_dsl.errors import FloatingPointWarning, InvalidBoundsError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.float_formats import FLOAT_FORMATS, FloatFormat, coarsest
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Source
from ncet_dsl.source import user_stack_level

_MOST_BOXES = 48
"""How many parts of the set are bounded before a suspicion is left undecided."""
_MOST_SECONDS, _SHARE_OF_TIME = 1.0, 0.1
_MOST_SPLIT_INPUTS = 16
"""With more inputs than this, so few splits tighten nothing."""
_POINTS, _MOST_POINT_ELEMENTS = 16, 1 << 20
_EXPLANATIONS = {
    "overflow": "overflow at {origin}",
    "domain": "round an operand out of the domain of {origin}",
}

_GAINS: WeakKeyDictionary[Program, float] = WeakKeyDictionary()


def warn_of_float_faults(
    graph: Graph,
    inputs: Region | Interval | Sequence[Interval],
    *,
    known: Sequence[Interval] = (),
    deadline: Deadline = NEVER,
) -> None:
    """Warn if the graph's source dtype can overflow, or round a value out of a domain.

    Args:
        graph: The network.
        inputs: A region, or the flat ends of a box, or a list of such boxes.
        known: Proven flat bounds of every slot, if the caller has them.
        deadline: The caller's. Only a suspicion takes any time, and then a small share of it.
    """
    program, dtype = lower(graph, every_value=True), _format_of(graph)
    known = known if program is lower(graph) else ()  # the slots of the two differ
    if not isinstance(inputs, Region):
        ends = np.reshape(inputs, (-1, 2, program.input_size))
        inputs = Region(ends[:, 0], ends[:, 1])
    if not len(inputs.lower):
        return
    with np.errstate(all="ignore"):
        if _gain(program) * magnitude(inputs.lower, inputs.upper).max(initial=1.0) < dtype.largest:
            return
        budget = deadline.share(_SHARE_OF_TIME).within(_MOST_SECONDS)
        fault, is_seen = _FaultSearch(graph, dict(enumerate(known)), budget).run(inputs)
    if fault is None or not (is_seen or _is_plausible(fault, graph)):
        return
    what = _EXPLANATIONS[fault.kind].format(origin=program.origins[fault.slot])
    claim = "can" if is_seen else "may, as far as bounds can tell,"
    warnings.warn(
        f"on these inputs, {dtype.name} arithmetic {claim} {what}\nThe model then computes with "
        "infinity or NaN, while this answer is about real numbers. Narrow the inputs, clamp the "
        "operand, or use a stable form such as softplus or log_softmax.",
        FloatingPointWarning,
        stacklevel=user_stack_level(),
    )


def _format_of(graph: Graph) -> FloatFormat:
    return FLOAT_FORMATS[coarsest(graph.source_dtype, graph.called_dtype)]


def _gain(program: Program) -> float:
    """No value passes this times `max(1, |input|)`. Infinite unless piecewise linear."""
    if program not in _GAINS:
        _GAINS[program] = _piecewise_linear_gain(program)
    return _GAINS[program]


def _piecewise_linear_gain(program: Program) -> float:
    if not all(isinstance(step, Source | Affine | Piecewise | Max) for step in program.steps):
        return np.inf
    gains: list[float] = []
    for step in program.steps:
        sizes = [gains[operand] for operand in step.operands]
        if isinstance(step, Affine):
            sums = [m.absolute.apply(np.ones((1, m.shape[1]))).max() for m in step.maps]
            gains.append(np.dot(sums, sizes) + np.abs(step.offset).max())
        elif isinstance(step, Piecewise):
            at_zero = np.abs(step.curve(np.zeros((1, step.curve.knots.shape[1])))).max()
            gains.append(at_zero + np.abs(step.curve.slopes).max() * sizes[0])
        else:
            gains.append(max(sizes, default=1.0))
    return float(np.max(gains))


def _is_plausible(fault: FloatFault, graph: Graph) -> bool:
    """Whether a fault deserves a warning although no point shows it.

    Sums and products reach 1e38 in loose bounds of any deep network, and hardly ever in fact.
    """
    origin = lower(graph, every_value=True).origins[fault.slot]
    if origin.operator == "exp":
        return not _subtracts_its_maximum(graph, graph.node(origin.name).operands[0])
    return fault.kind == "domain" or _format_of(graph).name == "float16"


def _subtracts_its_maximum(graph: Graph, name: str) -> bool:
    """Whether the value is `x - max(x)`, as in a stable softmax. Bounds miss that it is <= 0."""
    node = graph.node(name)
    if node.operator.kind != "sub":
        return False
    largest = graph.node(node.operands[1])
    while largest.operator.kind in ("reshape", "expand"):
        largest = graph.node(largest.operands[0])
    return largest.operator.kind == "amax" and largest.operands[0] == node.operands[0]


class _FaultSearch:
    """Settles a suspicion of the intervals: by a point that shows it, or by CROWN and splitting."""

    def __init__(self, graph: Graph, known: Mapping[int, Interval], deadline: Deadline) -> None:
        self._graph, self._known, self._deadline = graph, known, deadline
        self._program, self._dtype = lower(graph, every_value=True), _format_of(graph)
        self._random = np.random.default_rng(0)

    def run(self, region: Region) -> tuple[FloatFault | None, bool]:
        """A fault that could not be ruled out, and whether a point shows it."""
        finding = self._look(region, self._known)
        if finding == Finding():
            return None, False
        pending, undecided = deque([(region, finding)]), []
        for _ in range(_MOST_BOXES):
            part, finding = pending.popleft()
            if seen := self._at_points(part):
                return seen, True
            # CROWN would be wasted on a fault that counts only if a point shows it.
            if not finding.fault or _is_plausible(finding.fault, self._graph):
                finding = self._look(part, self._crown(part))
            if finding != Finding():
                halves = self._halves(part, region)
                pending.extend((half, finding) for half in halves)
                undecided += [] if halves else [finding]
            if not pending or self._deadline.expired:
                break
        undecided += [finding for _, finding in pending]
        return next((finding.fault for finding in undecided if finding.fault), None), False

    def _look(self, region: Region, known: Mapping[int, Interval]) -> Finding:
        """The finding on the one box around all of the region's."""
        hull = region.lower.min(axis=0, keepdims=True), region.upper.max(axis=0, keepdims=True)
        return first_fault(self._program, self._dtype, hull, known)

    def _at_points(self, region: Region) -> FloatFault | None:
        """A fault at one of a few extreme points of the region's first set, or between them."""
        count = min(_POINTS, _MOST_POINT_ELEMENTS // plan_of(self._program).sizes[-1])
        slopes = self._random.normal(size=(1, max(count // 2, 1), self._program.input_size))
        extremes = region.take(np.arange(1)).maximizer(np.concatenate([slopes, -slopes], 1))[0]
        extremes = np.clip(extremes, region.lower[0], region.upper[0])
        points = np.vstack([extremes, extremes.mean(axis=0)])
        values = self._program.run(points) if self._known else []
        for slot, (low, high) in self._known.items():  # they tell of constraints beyond the box
            points[((values[slot] < low) | (values[slot] > high)).any(axis=1)] = np.nan
        points = points[~np.isnan(points).any(axis=1)]
        if not len(points):
            return None
        return first_fault(self._program, self._dtype, (points, points), {}).fault

    def _crown(self, region: Region) -> Mapping[int, Interval]:
        if len(region.lower) == 1:
            with suppress(InvalidBoundsError):
                known, deadline = self._known or None, self._deadline
                return enclose(self._program, region, known=known, deadline=deadline).bounds
        return self._known

    def _halves(self, part: Region, whole: Region) -> list[Region]:
        """Two regions that cover `part`, or none if splitting it cannot pay."""
        if len(part.lower) > 1:
            return [part.take(rows) for rows in np.array_split(np.arange(len(part.lower)), 2)]
        widths = (part.upper - part.lower)[0]
        if not part.is_box or not 0 < np.count_nonzero(widths) <= _MOST_SPLIT_INPUTS:
            return []
        axis = np.nanargmax(widths / (whole.upper - whole.lower).max(axis=0))
        lower, upper = part.lower.copy(), part.upper.copy()
        lower[0, axis] = upper[0, axis] = part.lower[0, axis] / 2 + part.upper[0, axis] / 2
        return [Region(part.lower, upper), Region(lower, part.upper)]
