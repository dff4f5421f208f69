"""The hashes that tie an answer to its network and its claim."""

from weakref import WeakKeyDictionary

from ncet_dsl.hashing import digest
from ncet_dsl.ir.graph import Graph
from ncet_dsl.properties.unsafe import Query

_HASHES: WeakKeyDictionary[Graph, str] = WeakKeyDictionary()


def network_hash(graph: Graph) -> str:
    """A hash of the operators, their wiring and the weights, but not of names or source lines."""
    if graph not in _HASHES:
        _HASHES[graph] = _network_hash(graph)
    return _HASHES[graph]


def _network_hash(graph: Graph) -> str:
    numbers = {node.name: number for number, node in enumerate(graph.nodes)}
    nodes = [
        (
            node.operator.kind,
            list(node.operator.attributes.items()),
            [numbers[name] for name in node.operands],
            node.shape,
            graph.parameters.get(node.name),
        )
        for node in graph.nodes
    ]
    ends = graph.input_names, graph.outputs.values()
    return digest(nodes, *([numbers[name] for name in names] for names in ends))


def claim_hash(query: Query) -> str:
    """A hash of the unsafe set, and of the graph that it is stated on."""
    regions = [
        (
            region.lower,
            region.upper,
            [(c.on_inputs, c.on_outputs, c.limit, c.strict) for c in region.conjunctions],
        )
        for region in query.regions
    ]
    balls = [
        (span.start, span.stop, ball.centre, ball.radius, ball.norm)
        for span, ball in ([] if query.balls is None else query.balls.balls())
    ]
    return digest(network_hash(query.graph), regions, balls)
