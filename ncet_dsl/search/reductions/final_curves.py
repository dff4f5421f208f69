"""Stripping a final monotone curve, softmax or log-softmax from the rows that allow it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import fsum

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.primitives.copies import output_sources
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.smooth_curves import Sigmoid, Softplus, Tanh
from ncet_dsl.primitives.steps import Rowwise, Smooth
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.reductions.monotone_tail import MonotoneTail, monotone_tail
from ncet_dsl.search.reductions.reduction import Reduction
from ncet_dsl.search.reductions.unused_steps import with_output

_TINY = float(np.finfo(np.float64).smallest_subnormal)


@dataclass(frozen=True, eq=False)
class _Row:
    """`weights . values[sources] + offset`, and the map from its bound to the original row's."""

    sources: IndexArray
    weights: Array
    offset: float
    restore: Callable[[float], float] = float
    tail: MonotoneTail | None = None


class _FinalCurves(Reduction):
    def __init__(self, problem: Problem, objective: list[_Row], *, is_decision: bool) -> None:
        super().__init__(problem)
        self._objective, self._tail = objective, None if is_decision else objective[0].tail

    def threshold(self, original: float) -> float:
        return original if self._tail is None else self._tail.inverse(original)

    def restore(self, bound: float) -> float:
        return max(row.restore(bound) for row in self._objective) if bound > -np.inf else bound


def strip_final_curves(problem: Problem, *, is_decision: bool) -> Reduction | None:
    """The problem over the arguments of those steps, if that leaves fewer inexact steps.

    In a decision only the sign of each row matters. Otherwise there is one objective row, whose
    order must be kept.
    """
    program, cases = problem.program, problem.cases
    objective = np.unique(cases.rows[~cases.is_constraint])
    if not program.inexact_slots or not (is_decision or len(objective) == 1):
        return None
    sources, rows = output_sources(program), []
    for number, (weights, offset) in enumerate(
        zip(problem.on_outputs, problem.offset, strict=True)
    ):
        row = _Row(sources[:, weights != 0], weights[weights != 0], float(offset))
        is_alone = problem.on_inputs is None or not problem.on_inputs[number].any()
        by_sign = is_decision or number not in objective
        stripped = _without_log_softmax(program, row)
        if is_alone and not stripped:
            stripped = _by_tail(program, row, by_sign) or (
                _by_order(program, row) if by_sign else None
            )
        rows.append(stripped or row)
    used, places = np.unique(np.hstack([row.sources for row in rows]), axis=1, return_inverse=True)
    smaller = with_output(program, *used) if used.size else program
    if len(smaller.inexact_slots) == len(program.inexact_slots):
        return None
    on_outputs = np.zeros((len(rows), used.shape[1]))
    numbers = np.repeat(np.arange(len(rows)), [len(row.weights) for row in rows])
    np.add.at(on_outputs, (numbers, places.ravel()), np.concatenate([row.weights for row in rows]))
    if np.count_nonzero(on_outputs) < len(numbers):  # one value was read twice, and the sum rounds
        return None
    offsets = np.array([row.offset for row in rows])
    reduced = replace(problem, program=smaller, on_outputs=on_outputs, offset=offsets)
    kept = _as_classification(problem, sources) if is_decision else None
    return _FinalCurves(reduced, kept or [rows[k] for k in objective], is_decision=is_decision)


def _softmax_of(program: Program, row: _Row, kind: str) -> Rowwise | None:
    """The step of this kind of which the row reads a single run of elements, if there is one."""
    slots, elements = row.sources
    step = program.steps[slots[0]] if len(slots) and (slots == slots[0]).all() else None
    is_one_run = isinstance(step, Rowwise) and not np.ptp(elements // step.width)
    return step if isinstance(step, Rowwise) and is_one_run and step.kind == kind else None


def _on_operand(row: _Row, operand: int) -> IndexArray:
    return np.stack([np.full(len(row.weights), operand), row.sources[1]])


def _without_log_softmax(program: Program, row: _Row) -> _Row | None:
    """Where the weights add up to zero, the normalising term cancels."""
    step = _softmax_of(program, row, "log_softmax")
    if step is None or fsum(row.weights):
        return None
    return replace(row, sources=_on_operand(row, step.operands[0]))


def _by_tail(program: Program, row: _Row, by_sign: bool) -> _Row | None:
    if len(row.weights) != 1:
        return None
    slot, element = row.sources[:, 0].tolist()
    tail = monotone_tail(program, slot, element, row.weights[0], row.offset)
    if tail is None or not np.isfinite(start := tail.inverse(0.0) if by_sign else 0.0):
        return None
    sources = np.array([[tail.slot] * len(tail.elements), tail.elements])
    return _Row(sources, np.array(tail.signs), -start, partial(_tail_bound, tail, start), tail)


def _tail_bound(tail: MonotoneTail, start: float, bound: float) -> float:
    limit = np.nextafter(bound + start, np.inf) if start and bound else bound + start
    return float(tail.highest(np.array([limit]))[0])


def _by_order(program: Program, row: _Row) -> _Row | None:
    """One score leads another only if its argument leads, by as much over the steepest slope."""
    if len(row.weights) != 2 or row.weights.sum() or row.offset > 0 or np.ptp(row.sources[0]):
        return None
    step = program.steps[row.sources[0, 0]]
    if _softmax_of(program, row, "softmax"):
        steepest = 0.5
    elif isinstance(step, Smooth) and type(step.curve) in (Sigmoid, Tanh, Softplus):
        steepest = 1.0
    else:
        return None
    restore = partial(_order_bound, row.offset)
    return _Row(_on_operand(row, step.operands[0]), steepest * row.weights, row.offset, restore)


def _order_bound(offset: float, bound: float) -> float:
    return max(bound, offset or -_TINY)


def _as_classification(problem: Problem, sources: IndexArray) -> list[_Row] | None:
    """For "no other probability reaches this one", a map back that gives a true margin."""
    weights = problem.on_outputs
    if problem.cases.width > 1 or problem.on_inputs is not None or problem.offset.any():
        return None
    whole = _Row(sources[:, weights.any(axis=0)], weights.sum(axis=0)[weights.any(axis=0)], 0.0)
    step, rivals = _softmax_of(problem.program, whole, "softmax"), len(weights)
    if step is None or np.unique(whole.sources[1]).size != step.width or rivals != step.width - 1:
        return None
    is_lead = (np.abs(weights).sum(axis=1) == 2) & (weights[:, weights.sum(axis=0).argmin()] == -1)
    if not (is_lead & (weights.max(axis=1) == 1)).all():
        return None
    return [replace(whole, restore=partial(_lead_bound, rivals))]


def _lead_bound(rivals: int, bound: float) -> float:
    """With every logit's lead at most `2 * bound`, the lead in probability is largest at a tie."""
    if bound >= 0:
        return min(bound, 1.0)
    lead = np.expm1(2 * bound) / (1 + rivals * np.exp(2 * bound))
    return min(float(lead) * (1 - 1e-12), -_TINY)
