"""Bounding the boxes of many problems together, which is much cheaper than one at a time."""

from collections import deque
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.program.intersection import single_elements
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import on_threads
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.program_inputs import ProgramInputBounder
from ncet_dsl.search.branch_and_bound import FixedThreshold, branch_and_bound
from ncet_dsl.search.domains import BoxDomains
from ncet_dsl.search.frontier import Frontier
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.root_bounds import case_limits
from ncet_dsl.search.workers.dealer import Dealer
from ncet_dsl.search.workers.shared_tree import SharedTree


def screen(problems: Sequence[Problem], deadline: Deadline) -> Array:
    """An upper bound of each of some problems of one program, from CROWN on their boxes."""
    limits, size = np.full(len(problems), np.inf), problems[0].boxes_per_batch

    def bound_batch(first: int) -> None:
        batch, program = problems[first : first + size], problems[0].program
        enclosure = enclose(program, _boxes(batch), deadline=deadline, mixed=True)
        rows = np.zeros((len(batch), max(len(p.offset) for p in batch), program.output_size))
        for box, problem in enumerate(batch):
            rows[box, : len(problem.offset)] = problem.on_outputs
        linear = upper_bounds(enclosure, rows, deadline=deadline)
        direct = np.fmin(linear.upper, single_elements(enclosure, rows))
        for box, problem in enumerate(batch):
            limits[first + box] = case_limits(problem, linear, direct, box).max()

    due = takewhile(lambda _: not deadline.expired, range(0, len(problems), size))
    list(on_threads(bound_batch, due, size * problems[0].work))
    return limits


def are_negative(
    problems: Sequence[Problem], dealer: Dealer | None, deadline: Deadline
) -> list[bool]:
    """Which problems are proven to stay below zero by splitting all their boxes in one tree."""
    proven: list[bool] = []
    for first in range(0, len(problems), tuning.SCREENED_PROBLEMS):
        batch = problems[first : first + tuning.SCREENED_PROBLEMS]
        joint, boxes = _joint(batch), _boxes(batch)
        owners = np.repeat(np.arange(len(batch)), [len(problem.cases) for problem in batch])
        is_open, none = owners[:, None] == np.arange(len(batch)), np.empty((0, len(batch)))
        unknown = np.full(len(batch), np.inf)
        queue = _BreadthFirst(
            BoxDomains(unknown, boxes.lower.T, boxes.upper.T, is_open, none, none)
        )
        bounder = ProgramInputBounder(joint, np.full(len(owners), np.inf), None)
        until = deadline.share(len(batch) / (len(problems) - first))
        if dealer is None:
            branch_and_bound(bounder, queue, FixedThreshold(0.0), until, deadline)
        else:
            dealer.serve(tree := SharedTree(bounder, queue, FixedThreshold(0.0), None))
            tree.run(until, deadline)
            tree.recall()
        left = np.zeros(len(batch), dtype=bool)
        for domains in (*queue.waiting, *queue.given_up):
            left[owners[domains.is_open.any(axis=1)]] = True
        proven += (~left).tolist()
    return proven


class _BreadthFirst(Frontier[BoxDomains]):
    """Every box gets its next split before a hard one gets another."""

    def __init__(self, root: BoxDomains) -> None:
        self.waiting, self.given_up = deque([root]), list[BoxDomains]()

    def __len__(self) -> int:
        return sum(map(len, self.waiting))

    def push(self, domains: BoxDomains) -> None:
        self.waiting.append(domains)

    def pop(self, count: int) -> BoxDomains:
        parts = [self.waiting.popleft()]
        while self.waiting and sum(map(len, parts)) < count:
            parts.append(self.waiting.popleft())
        taken = BoxDomains.join(parts)
        is_due = np.arange(len(taken)) < count
        self.waiting.appendleft(taken.take(~is_due))
        return taken.take(is_due)

    def give_up(self, domains: BoxDomains) -> None:
        self.given_up.append(domains)


def _boxes(problems: Sequence[Problem]) -> Region:
    return Region(np.stack([p.lower for p in problems]), np.stack([p.upper for p in problems]))


def _joint(problems: Sequence[Problem]) -> Problem:
    """All the rows and cases, over the box around all the boxes."""
    boxes, width = _boxes(problems), max(problem.cases.width for problem in problems)
    hull = Region(boxes.lower.min(axis=0, keepdims=True), boxes.upper.max(axis=0, keepdims=True))
    starts = np.cumsum([0, *(len(problem.offset) for problem in problems[:-1])])
    places = [np.minimum(np.arange(width), problem.cases.width - 1) for problem in problems]
    parts = list(zip(problems, starts, places, strict=True))
    cases = Cases(
        np.hstack([start + problem.cases.rows[own] for problem, start, own in parts]),
        np.hstack([problem.cases.is_constraint[own] for problem, _, own in parts]),
    )
    on_inputs = None
    if any(problem.on_inputs is not None for problem in problems):
        zeros = np.zeros(len(hull.lower[0]))
        on_inputs = np.vstack(
            [np.outer(p.offset, zeros) if p.on_inputs is None else p.on_inputs for p in problems]
        )
    on_outputs = np.vstack([problem.on_outputs for problem in problems])
    offset = np.concatenate([problem.offset for problem in problems])
    strict = np.concatenate([problem.strict for problem in problems])
    return Problem(problems[0].program, hull, on_outputs, on_inputs, offset, strict, cases)
