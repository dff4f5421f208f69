"""Questions about a graph. Values go in and come out by name."""

from ncet_dsl.graph.query.finding import find
from ncet_dsl.graph.query.paths import all_paths, count_paths, critical_path, shortest_path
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
    ancestors,
    components,
    consumers,
    descendants,
    edges_between,
    input_cone,
    layers,
    lowest_common_ancestors,
    merge_points,
    output_cone,
    producers,
    topological_order,
    walk,
)

__all__ = [
    "Match",
    "all_paths",
    "ancestors",
    "components",
    "consumers",
    "count_paths",
    "critical_path",
    "descendants",
    "dominators",
    "edges_between",
    "find",
    "input_cone",
    "is_convex",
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
]
