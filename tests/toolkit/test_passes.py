from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl import passes
from tests.support.milp import graph_of
from tests.support.small_graphs import assert_same_function, diamond, kinds, weights

w = partial(weights, 0)
IMAGE = (4, 5, 5)


def norm(x, channels):
    mean, variance, gain, shift = weights(1, 4, channels)
    return nd.batch_norm(x, mean, np.abs(variance), gain, shift)


def conv(x, **options):
    return nd.conv2d(x, w(6, 4 // options.get("groups", 1), 3, 3), w(6), **options)


def deconv(x):
    return nd.conv_transpose2d(x, w(4, 3, 2, 2), groups=2, stride=2)


def dense(x, width=4):
    return nd.linear(x, w(width, x.shape[-1]), w(width))


def shared(x):
    return norm(y := conv(x), 6) + y


def shared_relu(x):
    return ((excess := nd.relu(x - (b := nd.abs(x)))) + b) * 2 - excess


CASES = {
    passes.fold_batch_norm: [
        (lambda x: norm(conv(x, padding=1), 6), IMAGE, "conv"),
        (lambda x: norm(conv(x, groups=2), 6), IMAGE, "conv"),
        (lambda x: norm(deconv(x), 6), IMAGE, "conv_transpose"),
        (lambda x: norm(dense(x), 4), (3,), "linear"),
        (lambda x: dense(norm(x, 3)), (3,), "linear"),
        (lambda x: conv(norm(x, 4), groups=2), IMAGE, "conv"),
        (lambda x: conv(norm(x, 4), padding=1), IMAGE, "batch_norm conv"),
        (lambda x: norm(dense(x), 4), (4, 3), "linear batch_norm"),
        (lambda x: dense(dense(x)), (3,), "linear linear"),
        (shared, IMAGE, "conv batch_norm add"),
    ],
    passes.fuse_affine: [
        (lambda x: 1 - dense(dense((x - w(3)) / 4)) * w(4), (3,), "linear"),
        (lambda x: -(x @ w(3, 5) + w(5)), (2, 3), "linear"),
        (lambda x: w(5, 3) @ dense(x), (3, 2), "linear matmul"),
        (lambda x: dense(x) + w(2, 1), (2, 3), "linear add"),
        (lambda x: dense(x) + w(2, 4), (3,), "linear add"),
        (lambda x: 1 / dense(x), (3,), "linear div"),
        (lambda x: dense(dense(x, 1), 9), (9,), "linear linear"),
        (lambda x: conv((x - w(4, 1, 1)) / w(4, 1, 1)), IMAGE, "conv"),
        (lambda x: conv((x - 1) * w(4, 1, 1), padding=1), IMAGE, "sub conv"),
        (lambda x: deconv((x - 1) * w(4, 1, 1)), IMAGE, "sub conv_transpose"),
        (lambda x: nd.conv2d(conv(x, padding=1), w(2, 6, 1, 1), w(2)), IMAGE, "conv"),
        (lambda x: nd.conv2d(conv(x), w(2, 6, 1, 1), stride=2), IMAGE, "conv conv"),
        (lambda x: nd.conv2d(conv(x), w(2, 6, 1, 1), padding=1), IMAGE, "conv conv"),
        (lambda x: dense(conv(x)), IMAGE, "conv linear"),
        (lambda x: (x + 1) - w(3), (3,), "add"),
        (lambda x: -(x * 2) / w(3), (3,), "mul"),
        (lambda x: x * 2 + 1, (3,), "mul add"),
    ],
    passes.merge_common: [
        (lambda x: nd.relu(x * 2) - nd.relu(2 * x), (3,), "mul relu sub"),
        (lambda x: (x - 2) * (2 - x), (3,), "sub sub mul"),
        (
            lambda x: nd.leaky_relu(x, 0.1) + nd.leaky_relu(x, 0.2),
            (3,),
            "leaky_relu leaky_relu add",
        ),
    ],
    passes.cancel_rearrangements: [
        (lambda x: nd.reshape(nd.flatten(nd.identity(x)), (2, 3)).T.T, (2, 3), ""),
        (lambda x: nd.pad(x, (1, 1))[1:-1], (3,), ""),
        (lambda x: nd.pad(x, (1, 0))[:-1], (1,), "pad slice"),
        (lambda x: nd.flatten(nd.reshape(x, (3, 2))), (2, 3), "reshape"),
        (lambda x: nd.permute(nd.permute(x, (1, 2, 0)), (0, 2, 1)), (2, 2, 2), "permute"),
        (lambda x: x.T, (3, 3), "permute"),
    ],
    passes.pool_before_relu: [
        (lambda x: nd.max_pool2d(nd.relu(x), 2, padding=1), IMAGE, "max_pool relu"),
        (lambda x: nd.avg_pool2d(nd.relu(x), 2), IMAGE, "relu avg_pool"),
        (lambda x: nd.amax(y := nd.relu(x), 0) + y, (3,), "relu amax add"),
    ],
    passes.recover_maximum: [
        (lambda x: nd.relu(x[0] - (b := x[1:])) + b, (3,), "take slice maximum"),
        (lambda x: x + nd.relu(nd.abs(x) - x), (3,), "abs maximum"),
        (lambda x: nd.relu(x - nd.abs(x)) + x, (3,), "abs sub relu add"),
        (shared_relu, (3,), "abs sub relu add mul sub"),
    ],
}


@pytest.mark.parametrize(
    ("rewrite", "function", "shape", "expected"),
    [(rewrite, *case) for rewrite, cases in CASES.items() for case in cases],
)
def test_a_pass_rewrites_what_it_should_and_nothing_else(rewrite, function, shape, expected):
    graph = graph_of(function, shape)
    assert kinds(rewrite(graph)) == expected.split()
    assert_same_function(graph, rewrite(graph), weights(2, 20, *shape))


def test_folded_parameters_leave_or_are_fixed():
    b = nd.Builder()
    x, gone, kept = b.input("x", (3,)), b.param("gone", (3,)), b.param("kept", (3,))
    graph = b.build(y=(x * nd.exp(gone + kept).named("scale")) + kept)
    folded = passes.fold_constants(graph)
    assert folded.node("scale").operator.kind == "constant"
    assert set(folded.parameters) == folded.parameters.fixed == {"kept"}
    assert_same_function(graph, folded, w(5, 3))
    with pytest.raises(nd.GraphError, match="baked"):
        nd.edit.replace_constant(folded, "kept", np.ones(3))


def test_a_division_by_zero_is_not_folded_into_weights():
    graph = graph_of(lambda x: dense(x) / np.array([1, 1, 0, 1]), (3,))
    assert kinds(passes.optimize(graph).graph) == ["linear", "div"]


def test_the_manager_reaches_a_fixed_point_and_reports():
    graph = graph_of(lambda x: dense(nd.identity(dense(x).named("inner")).named("copy")), (3,))
    order = [passes.fuse_affine, passes.cancel_rearrangements]
    result = passes.optimize(graph, order, check=True)
    cancelled, fused = result.changes
    assert (cancelled.name, cancelled.removed) == ("cancel_rearrangements", ("copy",))
    assert (fused.name, "inner" in fused.removed) == ("fuse_affine", True)
    assert str(result).startswith("cancel_rearrangements: 0 added, 1 removed, 1 rewritten")
    assert not passes.optimize(result.graph).changes


def forget_relu(graph):
    return nd.edit.replace_matches(graph, lambda a: nd.relu(a), lambda a: a)


def nudge_weights(graph):
    return nd.edit.replace_constant(graph, "b", graph.parameters["b"] + 1e-6)


def grow(graph):
    return nd.edit.insert(graph, "h", nd.identity)


def rename_output(graph):
    return nd.edit.rename(graph, "y", "z")


def forget_to_return(graph):
    passes.drop_dead(graph)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (forget_relu, "forget_relu changed the function"),
        (nudge_weights, "nudge_weights changed the function"),
        (grow, "grow still changes"),
        (rename_output, "rename_output changed the inputs or outputs"),
        (forget_to_return, "forget_to_return returned NoneType"),
    ],
)
def test_the_pass_at_fault_is_named(faulty, message):
    with pytest.raises(nd.GraphError, match=message):
        passes.optimize(diamond(), [passes.drop_dead, faulty], check=True, max_rounds=3)


def test_a_pass_may_not_forget_the_domain():
    pruned = passes.prune_stable(diamond(), (0, 0.1))
    with pytest.raises(nd.GraphError, match="widened the box"):
        passes.optimize(pruned, [lambda graph: replace(graph, domain={})])


@pytest.mark.parametrize("shrink", [lambda x: x * 1e-200, lambda x: nd.linear(x, [[1e-200]])])
def test_weights_whose_product_underflows_are_not_joined(shrink):
    b = nd.Builder()
    graph = passes.fuse_affine(b.build(y=shrink(shrink(b.input("x", (1,))))))
    np.testing.assert_allclose(graph.run([1e300])["y"], [1e-100])
