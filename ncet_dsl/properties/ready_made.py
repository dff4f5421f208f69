"""The properties that people ask for most."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, IndexArray, as_array, snapshot
from ncet_dsl.bounds import Bounds
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions.indexing import where
from ncet_dsl.dsl.functions.rearrange import concat, flatten
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ShapeError
from ncet_dsl.ir import lowering
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, OneInput, input_bounds, input_box, unflattened_box
from ncet_dsl.numerics.float_formats import coarsest
from ncet_dsl.options import Default, Tolerance, checked
from ncet_dsl.properties.classifiers import Classifier, chosen_name
from ncet_dsl.properties.conditions import Condition, restated, symbols
from ncet_dsl.properties.input_sets import InputSet, read_region
from ncet_dsl.properties.property import DerivedProperty, Property, set_query, within
from ncet_dsl.properties.tolerances import sampled_outputs, warn_if_coarse

_TOLERANCE: float = Default(1e-4)


@checked
def local_robustness(
    graph: Graph,
    x: ArrayLike,
    radius: ArrayLike,
    label: int | None = None,
    *,
    clip: OneInput | None = None,
    output: str | None = None,
) -> Property:
    """Within `radius` of `x` in each element, the score of `label` is strictly the largest.

    Args:
        graph: A classifier with one input. A single score stands for two classes: class 1 above
            zero, or above 0.5 if the score is a sigmoid or one of a softmax of two.
        x: One sample.
        radius: A number, or one for each element.
        label: The flat index of the class; by default the one predicted at `x`.
        clip: The valid range of the input, such as `(0, 1)`.
        output: The output that holds the scores, if there are several.
    """
    classifier, centre = Classifier.of(graph, output), as_array(x, "x")
    box = box_around(graph, centre, radius, clip)
    return Property(box, classifier.leads(classifier.label_at(centre, label)) < 0)


def box_around(
    graph: Graph, centre: Array, radius: ArrayLike, clip: OneInput | None
) -> dict[str, Bounds]:
    """The checked box of a graph's only input, within `radius` of a sample and within `clip`."""
    ((name, shape),), reach = graph.input_shapes.items(), as_array(radius, "radius")
    if centre.shape != shape:
        raise ShapeError(f"input {name!r} takes shape {shape}, not {centre.shape}")
    if not (reach >= 0).all():
        raise InvalidBoundsError(f"the radius must not be negative or NaN, but is {radius}")
    reach = input_bounds(name, shape, (reach, reach)).upper
    low, high = input_bounds(name, shape, (-np.inf, np.inf) if clip is None else clip, finite=False)
    return input_box(graph, (np.maximum(centre - reach, low), np.minimum(centre + reach, high)))


@checked
def output_within(
    graph: Graph,
    bounds: InputSet,
    lower: ArrayLike = None,
    upper: ArrayLike = None,
    *,
    output: str | None = None,
) -> Property:
    """On the inputs `bounds`, the output stays within `[lower, upper]`. An end may be infinite."""
    y = symbols(graph)[chosen_name(output, graph.output_names, "output")]
    if lower is None and upper is None:
        raise ArgumentError("output_within needs a lower or an upper limit")
    limits = (-np.inf if lower is None else lower, np.inf if upper is None else upper)
    low, high = input_bounds("the output range", y.shape, limits, finite=False)
    has_low, has_high = low != -np.inf, high != np.inf
    ensure = (y[has_low] >= low[has_low]) & (y[has_high] <= high[has_high])
    set_query(graph, bounds)  # a wrong set is refused at once
    return Property(bounds, ensure)


def outputs_of(graph: Graph, inputs: Mapping[str, Ref]) -> dict[str, Ref]:
    """The outputs of `graph`, whose domain the caller has checked."""
    outputs = replace(graph, domain={})(*inputs.values())
    listed = [outputs] if isinstance(outputs, Ref) else outputs
    return dict(zip(graph.output_names, listed, strict=True))


def _unused(name: str, taken: Mapping[str, Ref]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


@checked
def monotonicity(
    graph: Graph,
    bounds: InputBounds,
    index: int | tuple[int, ...],
    *,
    increasing: bool = True,
    input: str | None = None,
    output: str | None = None,
    output_index: int | tuple[int, ...] = (),
    tolerance: Tolerance = _TOLERANCE,
) -> Property:
    """Raising element `index` of an input within the box never lowers the output.

    A counterexample holds the inputs, and the higher value of that element as `"raised"`.

    Args:
        graph: The network.
        bounds: The box that both points lie in.
        index: The element of the input.
        increasing: False to state that the output never rises instead.
        input: The input's name, if there are several.
        output: The output's name, if there are several.
        output_index: The part of the output that is meant; by default all of it.
        tolerance: A move the wrong way by up to this much is allowed. Two equal points tie, so
            with 0 the search can find a violation but seldom a proof.
    """
    source = chosen_name(input, graph.input_names, "input"), snapshot(index)
    target = chosen_name(output, graph.output_names, "output"), snapshot(output_index)
    derive = partial(_two_points, snapshot(bounds), source, target, increasing, tolerance)
    claim, program = DerivedProperty(graph, derive), lowering.lower(graph)
    elements = np.arange(program.output_size)[program.span(target[0], graph.output_names)]
    elements = elements.reshape(program.shapes[target[0]])[output_index]
    _warn_of_default(tolerance, graph, bounds, np.ravel(elements))
    return claim


def _two_points(
    bounds: InputBounds,
    source: tuple[str, int | tuple[int, ...]],
    target: tuple[str, int | tuple[int, ...]],
    increasing: bool,
    tolerance: float,
    graph: Graph,
) -> tuple[Graph, Property]:
    (name, index), (output, output_index) = source, target
    box = input_box(graph, bounds)
    if symbols(graph)[name][index].shape:
        raise ShapeError(f"index {index} is not one element of {name!r}, of {box[name].shape}")
    chosen = np.zeros(box[name].shape, dtype=bool)
    chosen[index] = True
    builder = Builder()
    inputs = {key: builder.input(key, shape) for key, shape in graph.input_shapes.items()}
    raised = builder.input(_unused("raised", inputs), ())
    moved = inputs | {name: where(chosen, raised, inputs[name])}
    change = (outputs_of(graph, moved)[output] - outputs_of(graph, inputs)[output])[output_index]
    result = _unused("change", inputs)
    twin = replace(builder.build({result: change}), source_dtype=graph.source_dtype)
    terms = symbols(twin)
    box[raised.name] = Bounds(box[name].lower[index], box[name].upper[index])
    given = within(twin, box) & (terms[name][index] <= terms[raised.name])
    return twin, Property(given, terms[result] * (1 if increasing else -1) >= -tolerance)


@checked
def equivalence(
    graph: Graph, other: Graph, bounds: InputSet, tolerance: Tolerance = _TOLERANCE
) -> Property:
    """On the inputs `bounds`, no output element of the two graphs differs by more than `tolerance`.

    Inputs and outputs are matched by position. Verify it on `graph`.
    """
    claim = DerivedProperty(graph, partial(_difference, other, snapshot(bounds), tolerance))
    _warn_of_default(tolerance, graph, bounds, np.arange(lowering.lower(graph).output_size))
    return claim


def _warn_of_default(
    tolerance: float, graph: Graph, bounds: InputSet, elements: IndexArray
) -> None:
    """Warn if the default tolerance is large beside the range of some elements of the output."""
    if isinstance(tolerance, Default):
        region, _ = read_region(graph, bounds, many=False)
        samples = sampled_outputs(lowering.lower(graph), region.lower[0], region.upper[0])
        any(
            warn_if_coarse("tolerance", tolerance, own, "the output") for own in samples.T[elements]
        )


def _difference(
    other: Graph, bounds: InputSet, tolerance: float, graph: Graph
) -> tuple[Graph, Property]:
    shapes = [([*g.input_shapes.values()], [*g.output_shapes.values()]) for g in (graph, other)]
    if shapes[0] != shapes[1]:
        raise ShapeError(f"the graphs' inputs and outputs differ: {shapes[0]} and {shapes[1]}")
    region, _ = read_region(graph, bounds, many=False)
    input_box(other, unflattened_box(graph, region.lower[0], region.upper[0]))
    builder = Builder()
    inputs = {name: builder.input(name, shape) for name, shape in graph.input_shapes.items()}
    pairs = zip(outputs_of(graph, inputs).values(), outputs_of(other, inputs).values(), strict=True)
    result = _unused("difference", inputs)
    twin = builder.build({result: concat([flatten(left - right) for left, right in pairs])})
    twin = replace(twin, source_dtype=coarsest(graph.source_dtype, other.source_dtype))
    given = restated(bounds, graph, twin) if isinstance(bounds, Condition) else bounds
    return twin, output_within(twin, given, -tolerance, tolerance)
