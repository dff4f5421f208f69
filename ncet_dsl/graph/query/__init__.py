"""Questions about a graph. Values go in and come out by name."""

from ncet_dsl.graph.query.finding import find
from ncet_dsl.graph.query.ordering import depths, is_topological_order, layers, topological_order
from ncet_dsl.graph.query.paths import (
    all_edge_paths,
    all_paths,
    count_paths,
    critical_path,
    has_path,
    shortest_path,
    would_create_cycle,
)
from ncet_dsl.graph.query.patterns import Match, match
from ncet_dsl.graph.query.regions import (
    dominators,
    is_convex,
    post_dominators,
    region,
    smallest_cut,
    split_points,
)
from ncet_dsl.graph.query.relatives import (
    Edge,
    ancestors,
    components,
    consumers,
    descendants,
    edges,
    edges_between,
    input_cone,
    lowest_common_ancestors,
    merge_points,
    output_cone,
    producers,
    walk,
)

__all__ = [
    "Edge",
    "Match",
    "all_edge_paths",
    "all_paths",
    "ancestors",
    "components",
    "consumers",
    "count_paths",
    "critical_path",
    "depths",
    "descendants",
    "dominators",
    "edges",
    "edges_between",
    "find",
    "has_path",
    "input_cone",
    "is_convex",
    "is_topological_order",
    "layers",
    "lowest_common_ancestors",
    "match",
    "merge_points",
    "output_cone",
    "post_dominators",
    "producers",
    "region",
    "shortest_path",
    "smallest_cut",
    "split_points",
    "topological_order",
    "walk",
    "would_create_cycle",
]
