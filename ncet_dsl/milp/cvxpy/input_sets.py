"""Balls, polytopes and conditions as CVXPY constraints on a network's inputs, within a box."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.regions import BallRegion
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ResourceLimitError
from ncet_dsl.ir.input_box import input_box, unflattened_box
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.tolerances import SHORTEST_BIG_M
from ncet_dsl.milp.cvxpy.arguments import read_names
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.variables import flat
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.properties.conditions import Condition
from ncet_dsl.properties.implied_box import input_rows
from ncet_dsl.properties.input_sets import Ball, Polytope, read_ball, read_polytope, regions_within
from ncet_dsl.properties.unsafe import Conjunction, UnsafeRegion

MOST_ALTERNATIVES = 1000
"""Each alternative of a condition costs a binary and rows of its own, in every copy."""


def with_input_set(embedding: Embedding, given: Any) -> tuple[Embedding, Any]:
    """The embedding with the constraints of an input set, and the box around that set."""
    graph = embedding.graph
    if isinstance(given, Condition):
        return _with_condition(embedding, given)
    if isinstance(given, Polytope):
        matrix, limits, box = read_polytope(graph, given)
        rows = _excess(csr_array(matrix), limits, box)
        return _with_alternatives(embedding, [rows], box), unflattened_box(graph, *box)
    listed = [given] if isinstance(given, Ball) else given
    if isinstance(listed, list | tuple) and any(isinstance(entry, Ball) for entry in listed):
        if len(listed) > len(graph.input_names):
            raise InvalidBoundsError(
                f"{len(listed)} input sets were given for the inputs {graph.input_names}"
            )
        given = dict(zip(graph.input_names, listed, strict=False))
    if not isinstance(given, Mapping):
        return embedding, given
    boxes = dict(given)
    for name, entry in given.items():
        if isinstance(entry, Ball):
            read_names("input_bounds", graph.input_names, [name])
            embedding, boxes[name] = _with_ball(embedding, name, entry)
    return embedding, boxes


def _with_ball(embedding: Embedding, name: str, ball: Ball) -> tuple[Embedding, Bounds]:
    shape = embedding.graph.input_shapes[name]
    region = read_ball(embedding.graph, name, embedding.leading, ball)
    box = Bounds(*(end.reshape(embedding.leading + shape) for end in (region.lower, region.upper)))
    if not isinstance(region, BallRegion):
        return embedding, box
    embedding = embedding if name in embedding.expressions else embedding.with_variable(name)
    # In units of the radius, a solver's tolerance means the same for every ball.
    limits = [
        cp.norm((flat(copy.expressions[name]) - centre) / radius, region.norm) <= 1
        for copy, centre, radius in zip(embedding.copies, region.centre, region.radius, strict=True)
        if radius > 0
    ]
    balls = {**embedding.balls, name: region}
    return replace(embedding, constraints=embedding.constraints + limits, balls=balls), box


def _with_condition(embedding: Embedding, condition: Condition) -> tuple[Embedding, Any]:
    regions = regions_within(embedding.graph, condition)
    cases = [(region, part) for region in regions for part in region.conjunctions]
    if any(part.on_outputs.any() for _, part in cases):
        raise ArgumentError(
            "an input set may compare only inputs. State the comparisons of outputs as CVXPY "
            "constraints on the encoding's outputs."
        )
    if len(cases) > MOST_ALTERNATIVES:
        raise ResourceLimitError(
            f"the input set has {len(cases):,} alternatives, past the MILP's limit of "
            f"{MOST_ALTERNATIVES:,}"
        )
    box = np.min([r.lower for r in regions], axis=0), np.max([r.upper for r in regions], axis=0)
    bounds = unflattened_box(embedding.graph, *box)
    if len(cases) > 1:
        input_box(embedding.graph, bounds)  # a big-M needs a finite box
    return _with_alternatives(embedding, [_case(*case, box) for case in cases], box), bounds


def _case(region: UnsafeRegion, part: Conjunction, box: Interval) -> Form:
    """The rows of one alternative, with the ends of its box that are within that of them all."""
    one, (matrix, limits) = eye_array(len(box[0]), format="csr"), input_rows(part)
    low, high = np.flatnonzero(region.lower > box[0]), np.flatnonzero(region.upper < box[1])
    rows = vstack([csr_array(matrix.reshape(len(limits), len(box[0]))), -one[low], one[high]])
    limits = np.concatenate([limits, -region.lower[low], region.upper[high]])
    return _excess(csr_array(rows), limits, box)


def _excess(matrix: csr_array, limits: Array, box: Interval) -> Form:
    """`matrix @ x - limits`, with each row scaled so that it ranges over 1 to about a thousand."""
    widths = np.nan_to_num(box[1] - box[0], posinf=1.0)
    ranges = power_of_two(abs(matrix) @ widths)
    scales = np.maximum(np.minimum(ranges, 1.0), ranges / 2**10)
    return Form(matrix, -limits, np.zeros(len(limits))).times(1 / scales)


def _with_alternatives(embedding: Embedding, cases: list[Form], box: Interval) -> Embedding:
    """Require of each copy that no element of one of the forms is positive."""
    if not all(map(len, cases)):
        return embedding  # one alternative is the whole box
    names = embedding.graph.input_names
    for name in names:
        embedding = embedding if name in embedding.expressions else embedding.with_variable(name)
    rows, owners = Form.join(cases), np.repeat(np.arange(len(cases)), list(map(len, cases)))
    constraints = list(embedding.constraints)
    for copy in embedding.copies:
        excess = rows.matrix @ cp.hstack([flat(copy.expressions[n]) for n in names]) + rows.offset
        if len(cases) == 1:
            constraints.append(excess <= 0)
            continue
        chosen = cp.Variable(len(cases), name="alternative", boolean=True)
        big_m = np.maximum(rows.interval(*box)[1], SHORTEST_BIG_M)
        constraints += [excess <= cp.multiply(big_m, 1 - chosen[owners]), cp.sum(chosen) == 1]
    return replace(embedding, constraints=constraints)
