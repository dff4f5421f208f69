"""Dropping the steps that no row depends on, such as a second head that ends in a softmax."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.primitives.copies import output_sources
from ncet_dsl.primitives.maps import Gather
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine, Source, Step
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.reductions.reduction import Reduction


def drop_unused_steps(problem: Problem) -> Reduction | None:
    """The problem without them, if any of them has no exact MILP."""
    program, used = problem.program, np.flatnonzero(problem.on_outputs.any(axis=0))
    if not (program.inexact_slots and len(used)):
        return None
    smaller = with_output(program, *output_sources(program)[:, used])
    if len(smaller.inexact_slots) == len(program.inexact_slots):
        return None
    return Reduction(replace(problem, program=smaller, on_outputs=problem.on_outputs[:, used]))


def with_output(program: Program, slots: IndexArray, elements: IndexArray) -> Program:
    """The program whose output is these elements of these slots, without unused steps."""
    operands, zeros = np.unique(slots).tolist(), np.zeros(len(slots))
    maps = [Gather(np.where(slots == k, elements, -1), program.steps[k].size) for k in operands]
    steps = [*program.steps, Affine(tuple(operands), tuple(maps), zeros, zeros)]
    needed = {len(program.steps), *range(len(program.input_names))}
    for slot in reversed(range(len(steps))):
        if slot in needed:
            needed.update(steps[slot].operands)
    numbers = {slot: number for number, slot in enumerate(sorted(needed))}
    origins = (*program.origins, Origin("outputs", "concat"))
    return replace(
        program,
        steps=tuple(_renumbered(steps[slot], numbers) for slot in numbers),
        origins=tuple(origins[slot] for slot in numbers),
        output=len(numbers) - 1,
        output_names=(),
        slots={name: numbers[slot] for name, slot in program.slots.items() if slot in numbers},
    )


def _renumbered(step: Step, numbers: dict[int, int]) -> Step:
    operands = tuple(numbers[slot] for slot in step.operands)
    if isinstance(step, Source) or operands == step.operands:
        return step
    return replace(step, operands=operands)  # type: ignore[arg-type]
