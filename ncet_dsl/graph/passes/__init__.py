"""Rewrites that keep a graph's function, and the manager that runs them."""

from ncet_dsl.graph.passes.cleaning import (
    cancel_rearrangements,
    drop_dead,
    fold_constants,
    merge_common,
)
from ncet_dsl.graph.passes.fusing import fold_batch_norm, fuse_affine
from ncet_dsl.graph.passes.manager import Change, Optimized, optimize
from ncet_dsl.graph.passes.piecewise import pool_before_relu, recover_maximum
from ncet_dsl.graph.passes.pruning import prune_stable

__all__ = [
    "Change",
    "Optimized",
    "cancel_rearrangements",
    "drop_dead",
    "fold_batch_norm",
    "fold_constants",
    "fuse_affine",
    "merge_common",
    "optimize",
    "pool_before_relu",
    "prune_stable",
    "recover_maximum",
]
