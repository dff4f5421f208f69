"""From a file's assertions to a property that `verify` takes."""

import warnings
from collections.abc import Sequence

import numpy as np

from ncet_dsl.arrays import BoolArray, IndexArray
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.files import FilePath
from ncet_dsl.properties.conditions import flat_sizes
from ncet_dsl.properties.formulas import is_empty, regions_of
from ncet_dsl.properties.implied_box import with_implied_box
from ncet_dsl.properties.property import DerivedProperty, Property, UnsafeSet
from ncet_dsl.properties.unsafe import UnsafeRegion
from ncet_dsl.source import user_stack_level
from ncet_import.vnnlib import integers
from ncet_import.vnnlib.assertions import Assertions
from ncet_import.vnnlib.equal_inputs import equal_groups, renumbered
from ncet_import.vnnlib.joint_graph import JointGraph
from ncet_import.vnnlib.variables import FlatVariables, Variables


def property_of(assertions: Assertions, variables: Variables, path: FilePath) -> Property:
    """The property of the first network that no input meets the assertions."""
    calls, formula, inputs = assertions.calls, assertions.formula, len(assertions.is_integer)
    graph, groups = calls[0].graph, equal_groups(formula, inputs)
    free, computed = int(groups.max()) + 1, variables.width - inputs + len(assertions.products)
    if free < inputs:
        formula = renumbered(formula, np.concatenate([groups, free + np.arange(computed)]))
    regions = _possible(regions_of(formula, free, computed), groups, variables, path)
    is_integer = np.bincount(groups, assertions.is_integer) > 0
    regions, is_rounded = _on_whole_numbers(regions, is_integer)
    is_plain = len(calls) == 1 and calls[0].values == graph.output_names and free == inputs
    if is_plain and not assertions.products and not is_rounded.any():
        return UnsafeSet(flat_sizes(graph), regions)
    joint = JointGraph(calls, assertions.products, groups, is_rounded, regions)
    return DerivedProperty(graph, joint.derive, joint.restore)


def _on_whole_numbers(
    regions: tuple[UnsafeRegion, ...], is_integer: BoolArray
) -> tuple[tuple[UnsafeRegion, ...], BoolArray]:
    """The regions that honour the integer inputs, and which inputs the graph must round."""
    if not is_integer.any():
        return regions, is_integer
    regions = integers.tightened(regions, is_integer)
    if integers.are_few(regions, is_integer):
        return tuple(integers.enumerated(regions, is_integer)), np.zeros_like(is_integer)
    return tuple(integers.on_rounded_inputs(region, is_integer) for region in regions), is_integer


def _possible(
    regions: Sequence[UnsafeRegion], groups: IndexArray, variables: Variables, path: FilePath
) -> tuple[UnsafeRegion, ...]:
    """The regions that are not empty. Each input needs limits, or rows that imply them."""

    def described(wrong: BoolArray, problem: str) -> str:
        name, line = variables.input_at(int(wrong[groups].argmax()))
        return f"{path}:{line}: {name} {problem}"

    possible = tuple(region for region in regions if not is_empty(region))
    if regions and not possible:
        crossed = regions[0].lower > regions[0].upper
        message = described(crossed, "has a lower bound above its upper bound")
        if isinstance(variables, FlatVariables):
            raise InvalidBoundsError(message)
        warnings.warn(f"{message}, so no input meets the query", stacklevel=user_stack_level())
    narrowed = (
        r if np.isfinite([r.lower, r.upper]).all() else with_implied_box(r) for r in possible
    )
    possible = tuple(region for region in narrowed if not is_empty(region))
    for region in possible:
        for ends, side in ((region.lower, "lower"), (region.upper, "upper")):
            if (wrong := np.isinf(ends)).any():
                raise InvalidBoundsError(described(wrong, f"is unbounded: it has no {side} bound"))
    return possible
