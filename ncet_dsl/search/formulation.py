"""From the regions of a query to the problems that the search takes."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from ncet_dsl.properties.unsafe import Conjunction, Query, UnsafeRegion
from ncet_dsl.search.problem import Problem


def problems_of(query: Query, objective: Array | None = None) -> list[Problem]:
    """A problem for each region of a query.

    Args:
        query: The set of inputs and outputs that is of interest.
        objective: Weights on the flat output and then a constant, to maximise over that set.
            Without one, the objective is how deep a point lies in the set.
    """
    return [_problem(query, region, objective) for region in query.regions if region.conjunctions]


def _problem(query: Query, region: UnsafeRegion, objective: Array | None) -> Problem:
    program = query.float32_program or lower(query.graph)
    ends = region.lower[None], region.upper[None]
    reads_inputs = any(part.on_inputs is not None for part in region.conjunctions)
    inputs = program.input_size if reads_inputs else 0
    first = np.append(np.zeros(program.output_size), 1.0) if objective is None else objective
    first = np.concatenate([np.zeros(inputs), first, [0.0, 0.0]])
    numbers: dict[bytes, int] = {}
    cases = []
    for part in region.conjunctions:
        table = _table(part, inputs, all_constraints=objective is not None)
        rows = table if len(table) and not table[0, -1] else [first, *table]
        # Equal rows become one, so that they are bounded once.
        cases.append([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
    table = np.frombuffer(b"".join(numbers)).reshape(len(numbers), -1)
    width = max(map(len, cases))
    numbered = np.array([case + case[-1:] * (width - len(case)) for case in cases]).T
    problem = Problem(
        program=program,
        region=Region(*ends),
        on_outputs=table[:, inputs:-3].copy(),
        on_inputs=table[:, :inputs].copy() if reads_inputs else None,
        offset=table[:, -3].copy(),
        strict=table[:, -2] > 0,
        cases=Cases(numbered, table[numbered, -1] > 0),
    )
    return problem if query.balls is None else replace(problem, region=query.balls.within(*ends))


def _table(part: Conjunction, inputs: int, *, all_constraints: bool) -> Array:
    """Each row's weights, offset, strictness and whether it is a constraint. Those come last."""
    on_inputs = np.zeros((len(part.limit), inputs)) if part.on_inputs is None else part.on_inputs
    is_constraint = all_constraints | ~part.on_outputs.any(axis=1)
    table = np.column_stack([-on_inputs, -part.on_outputs, part.limit, part.strict, is_constraint])
    return np.asarray(table[np.argsort(is_constraint, kind="stable")])
