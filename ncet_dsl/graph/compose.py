"""Taking graphs apart and putting them together."""

from collections.abc import Mapping
from dataclasses import replace

from ncet_dsl.errors import GraphError
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.merging import Clash, absorb
from ncet_dsl.graph.query.relatives import input_cone, walk
from ncet_dsl.graph.topology import Names, in_order, listed, resolved
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.operator import Input
from ncet_dsl.options import checked

__all__ = ["extract", "parallel", "sequence", "split"]


def _needed(graph: Graph, inputs: list[str], outputs: Names) -> set[str]:
    starts = set(inputs)
    return set(walk(graph, outputs, backward=True, prune=lambda node: node.name in starts))


@checked
def extract(graph: Graph, outputs: Names, *, inputs: Names | None = None) -> Graph:
    """The part that computes `outputs` from `inputs`, by default from the graph's own."""
    starts = list(dict.fromkeys(resolved(graph, graph.input_names if inputs is None else inputs)))
    ends = {name: graph.node(name).name for name in listed(outputs)}
    needed = _needed(graph, starts, ends) | set(starts)
    if missing := [name for name in graph.input_names if name in needed and name not in starts]:
        raise GraphError(f"{list(ends)} also depend on {missing}; add them to the inputs")
    if graph.domain and not set(starts) <= set(graph.input_names):
        raise GraphError("a graph that was pruned for a box cannot take new inputs; cut it first")
    nodes = [
        replace(node, operator=Input(), operands=()) if node.name in starts else node
        for node in map(graph.node, in_order(graph, needed))
    ]
    weights = {k: value for k, value in graph.parameters.items() if k in needed and k not in starts}
    domain = {name: box for name, box in graph.domain.items() if name in starts}
    store = graph.parameters.with_values(weights)
    return Graph(
        tuple(nodes), tuple(starts), ends, store, graph.source_dtype, domain, graph.called_dtype
    )


@checked
def split(graph: Graph, at: Names) -> tuple[Graph, Graph]:
    """The part up to the values `at`, and the part from them on. `sequence` joins them again."""
    cut = list(dict.fromkeys(resolved(graph, at)))
    before = set(filter(graph.depends_on_input, input_cone(graph, cut))) | set(graph.input_names)
    if crossing := before & _needed(graph, cut, graph.output_names) - set(cut):
        after = _needed(graph, list(before), graph.output_names)
        also = list(in_order(graph, crossing & after))
        raise GraphError(f"{cut} do not split the graph: {also} cross the cut too")
    return extract(graph, cut), extract(graph, graph.output_names, inputs=cut)


@checked
def sequence(
    first: Graph,
    second: Graph,
    *,
    connect: Mapping[str, str] | None = None,
    share_inputs: bool = False,
    on_clash: Clash = "rename",
) -> Graph:
    """Feed outputs of `first` to inputs of `second`. Outputs that feed nothing stay outputs.

    Args:
        first: The graph that runs first.
        second: The graph that it feeds.
        connect: The output of `first` for each input of `second`; by default they pair in order.
        share_inputs: Whether the other inputs of `second` are those of `first` with their names.
        on_clash: For a name in both, `"rename"` numbers the second's and `"error"` refuses.
            Parameters with one name and value are shared.
    """
    shared = _same_inputs(first, second) if share_inputs else {}
    if connect is None:
        waiting = [name for name in second.input_names if name not in shared]
        if len(waiting) != len(first.outputs):
            raise GraphError(
                f"the outputs {first.output_names} do not pair with the inputs {tuple(waiting)}; "
                "say how they join with connect="
            )
        connect = dict(zip(waiting, first.output_names, strict=True))
    draft = Draft(first)
    feeds = shared | {name: first.node(value).name for name, value in connect.items()}
    for value in connect.values():
        draft.outputs.pop(value, None)
    absorb(draft, second, feeds, on_clash)
    return draft.finish()


@checked
def parallel(
    first: Graph, second: Graph, *, share_inputs: bool = True, on_clash: Clash = "rename"
) -> Graph:
    """Both graphs side by side, with the outputs of `first` and then those of `second`.

    `share_inputs` and `on_clash` are as in `sequence`.
    """
    return sequence(first, second, connect={}, share_inputs=share_inputs, on_clash=on_clash)


def _same_inputs(first: Graph, second: Graph) -> dict[str, str]:
    return {name: name for name in second.input_names if name in first.input_names}
