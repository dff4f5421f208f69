"""Following the elements of a program's output back through the steps that only copy them."""

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.primitives.maps import Gather, Identity
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine


def output_sources(program: Program) -> IndexArray:
    """`(2, outputs)`: the slot and the element that each element of the output is a copy of."""
    sources = np.stack(
        [np.full(program.output_size, program.output), np.arange(program.output_size)]
    )
    for slot in range(program.output, -1, -1):
        step, members = program.steps[slot], np.flatnonzero(sources[0] == slot)
        if not (len(members) and isinstance(step, Affine) and step.maps):
            continue
        if all(isinstance(linear, Identity | Gather) for linear in step.maps):
            own = sources[1, members]
            read = np.array([m.indices[own] if isinstance(m, Gather) else own for m in step.maps])
            is_copy = ((read >= 0).sum(axis=0) == 1) & (step.offset[own] == 0)
            is_copy &= step.offset_error[own] == 0
            found = np.array(step.operands)[read.argmax(axis=0)], read.max(axis=0)
            sources[:, members[is_copy]] = np.array(found)[:, is_copy]
    return sources
