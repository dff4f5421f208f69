"""Exported graphs pass the checker, equal `run` in onnxruntime, and import back."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.export.onnx_operators import WRITERS
from ncet_dsl.ir.operator import OPERATORS, Leaf
from ncet_dsl.ops.rearrange import Identity
from tests.support.every_operator import SAMPLE, every_operator
from tests.support.onnx_models import session_of
from tests.support.onnx_models import weights as w
from tests.support.random_graphs import random_graph

WINDOWS = {
    "conv": lambda x: nd.conv(x, w(4, 1, 2, 2), w(4), (2, 1), ((1, 0), (0, 2)), (1, 2), 2),
    "conv of copies": lambda x: nd.conv(x, w(3, 4, 2), x[0, :3, 0]),
    "transposed": lambda x: nd.conv_transpose(x, w(2, 3, 2, 2), w(3), 2, ((1, 0), (1, 1)), 1),
    "max pool": lambda x: nd.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max pool that drops a window": lambda x: nd.max_pool2d(x, 2, 2, 1, ceil_mode=True),
    "max pool of rows": lambda x: nd.max_pool1d(x, 2, 1, dilation=2),
    "average": lambda x: nd.avg_pool2d(x, 3, 2, 1, True, False),
    "average with padding": lambda x: nd.avg_pool2d(x, 3, 2, 1, True, True),
    "average with a divisor": lambda x: nd.avg_pool2d(x, 2, 1, 1, divisor_override=3),
    "dilated average": lambda x: nd.avg_pool(x, (2, 2), 1, 1, dilation=2),
}
FUNCTIONS = {
    "arithmetic": lambda x: (1 - x) * x[0, 0] / 3 + -x[0, 0, 0] + w(3, 1, 1, 1),
    "activations": lambda x: nd.leaky_relu(x, 0.1) + nd.relu(x) + abs(x) + nd.hardsigmoid(3 * x),
    "prelu": lambda x: nd.prelu(x, w(2)),
    "clamps": lambda x: nd.clamp(x, 0.1) + nd.clamp(x, 1, -1) + nd.clamp(x, w(5), w(4, 1)),
    "curve": lambda x: nd.piecewise_linear(x, [-1, 0.1, 1], [2, 0, 1], left_slope=3),
    "extremes": lambda x: nd.maximum(x, x[0]) + nd.minimum(0.2, x),
    "reductions": lambda x: (
        nd.sum(x, (0, 2)) + nd.mean(x) + nd.amax(x, 0, True)[..., 0] + nd.amin(x)
    ),
    "linear": lambda x: nd.linear(x, w(3, 5), w(3)) + nd.linear(x[0, 0], w(3, 5), w(3)),
    "linear of inputs": lambda x: nd.linear(x, x[0], x[1, :, 0]) + nd.linear(w(5), x[0]),
    "matmul": lambda x: w(3, 4) @ x @ w(5) + (w(4) @ x)[:, :3] + x[0, 0] @ w(2, 5, 3),
    "matmul of inputs": lambda x: x @ x[0, 0] + x[0, 0] @ x[1, 0] + w(4, 5) @ x[0, 1],
    "batch norm": lambda x: nd.batch_norm(x, w(5), w(5) ** 2, w(5), w(5), dim=-1),
    "batch norm of a vector": lambda x: nd.batch_norm(x[0, 0], w(5), w(5) ** 2),
    "adaptive": lambda x: nd.adaptive_avg_pool2d(x, 3) + nd.adaptive_max_pool2d(x, (3, 1)),
    "global": lambda x: nd.adaptive_avg_pool2d(x, 1) + nd.adaptive_max_pool2d(x, 1),
    "moves": lambda x: nd.flip(nd.identity(x.T), (0,))[::2, [3, -1, 0]],
    "joins": lambda x: nd.concat([x, w(1, 4, 5), nd.expand(x[0, 0], (1, 4, 5))]),
    "pads": lambda x: nd.pad(nd.pad(x, (1, 2), value=0.3), (0, 0, 2, 1), "reflect"),
    "curves": lambda x: nd.sigmoid(x) + nd.tanh(x) + nd.exp(x) + nd.sin(x) + nd.cos(x) + nd.erf(x),
    "positive": lambda x: (
        nd.log(p := nd.square(x) + 1) + nd.sqrt(p) + nd.reciprocal(p) + nd.pow(p, 0.3)
    ),
    "rectifiers": lambda x: nd.softplus(x) + nd.silu(x) + nd.elu(x, 0.3) + nd.gelu(x),
    "tanh gelu": lambda x: nd.gelu(x, "tanh"),
    "softmax": lambda x: (
        nd.softmax(x, 0) + nd.log_softmax(x, 1) + nd.softmax(x, mask=np.tri(4, 5) > 0)
    ),
    "layer norm": lambda x: nd.layer_norm(x, (4, 5)) + nd.layer_norm(x, 5, w(5), w(5), 0.1),
    "where": lambda x: nd.where(w(4, 1) > 0, x[0, 0], 2.0),
}


def graph_of(function, shape=(2, 4, 5)):
    builder = nd.Builder()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nd.BroadcastWarning)
        return builder.build(y=function(builder.input("x", shape)))


def assert_round_trip(graph, dtype="float32", tolerance=2e-4):
    model = nd.to_onnx(graph, dtype=dtype)
    onnx.checker.check_model(model, full_check=True)
    random = np.random.default_rng(0)
    feeds = {
        name: random.uniform(-2, 2, (3, *shape)).astype(dtype)
        for name, shape in graph.input_shapes.items()
    }
    expected, back = graph.run(feeds), ni.from_onnx(model)
    assert (back.input_shapes, back.output_shapes) == (graph.input_shapes, graph.output_shapes)
    results = [back.run(feeds).values()]
    if dtype == "float32":  # onnxruntime lacks many kernels in float64
        results.append(session_of(model).run(None, feeds))
    for result in results:
        for ours, theirs in zip(expected.values(), result, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(theirs, ours, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", [*FUNCTIONS, *WINDOWS])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_operators(name, dtype, tolerance):
    assert_round_trip(graph_of({**FUNCTIONS, **WINDOWS}[name]), dtype, tolerance)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    assert_round_trip(random_graph(seed)[0])


def test_every_built_in_operator_has_a_writer():
    ours = {
        kind
        for kind, operator in OPERATORS.items()
        if operator.__module__.startswith("ncet_dsl") and not issubclass(operator, Leaf)
    }
    assert ours == set(WRITERS)


def test_names_scalars_and_outputs_that_compute_nothing():
    builder = nd.Builder()
    x, scalar, weight = builder.input("x", (3,)), builder.input("s", ()), builder.param("w", (3,))
    hidden = (x * weight + scalar).named("hidden")
    graph = builder.build(y=hidden, again=hidden, same=x, s=scalar, fixed=weight * 2, w=weight)
    assert_round_trip(graph)
    assert "hidden" in {node.output[0] for node in nd.to_onnx(graph).graph.node}


@pytest.mark.parametrize("name", ["net.onnx", "net.onnx.gz"])
def test_files_keep_parameter_names(tmp_path, name):
    builder = nd.Builder()
    weight = builder.param("fc.weight", (2, 3), w(2, 3))
    nd.to_onnx(builder.build(y=nd.linear(builder.input("x", (3,)), weight)), str(tmp_path / name))
    np.testing.assert_array_equal(ni.from_onnx(tmp_path / name).parameters["fc.weight"], w(2, 3))
    assert [path.name for path in tmp_path.iterdir()] == [name]


class Mine(Identity, kind="not_in_onnx"):
    pass


def test_every_obstacle_is_listed_and_the_file_is_kept(tmp_path):
    (tmp_path / "net.onnx").write_text("earlier")
    graph = graph_of(lambda x: nd.conv(nd.apply(Mine(), x), x[None]))
    with pytest.raises(nd.UnsupportedOperatorError, match=r"(?s)not_in_onnx.*weight depends"):
        nd.to_onnx(graph, tmp_path / "net.onnx")
    assert (tmp_path / "net.onnx").read_text() == "earlier"


def test_a_weight_that_overflows_float32():
    with pytest.raises(nd.ExactnessContractError, match="float64"):
        nd.to_onnx(graph_of(lambda x: x * 1e50))


def test_a_folder_that_does_not_exist(tmp_path):
    with pytest.raises(nd.FormatError, match="cannot write"):
        nd.to_onnx(graph_of(nd.relu), tmp_path / "none" / "net.onnx")


@pytest.mark.parametrize("opset", [11, 13, 17, 22])
def test_a_chosen_opset(opset):
    functions = {**FUNCTIONS, **WINDOWS}.values()
    graph = graph_of(lambda x: nd.concat([nd.flatten(function(x)) for function in functions]))
    model = nd.to_onnx(graph, opset=opset)
    onnx.checker.check_model(model, full_check=True)
    assert [entry.version for entry in model.opset_import] == [opset]
    (theirs,) = session_of(model).run(None, {"x": w(3, 2, 4, 5)})
    np.testing.assert_allclose(theirs, graph.run(w(3, 2, 4, 5))["y"], rtol=1e-4, atol=1e-4)


def test_external_weights(tmp_path):
    graph = graph_of(lambda x: nd.clamp(nd.linear(nd.flatten(x), w(50, 40), w(50)), -1, 1))
    path = tmp_path / "net.onnx"
    nd.to_onnx(graph, path, external_weights=True)
    assert path.stat().st_size < 1000 < (tmp_path / "net.onnx.data").stat().st_size
    assert len(list(tmp_path.iterdir())) == 2
    expected = graph.run(w(3, 2, 4, 5))["y"]
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"x": w(3, 2, 4, 5)})
    np.testing.assert_allclose(theirs, expected, atol=1e-5)
    np.testing.assert_allclose(ni.from_onnx(path).run(w(3, 2, 4, 5))["y"], expected)


def test_a_failure_with_the_weights_leaves_the_old_model(tmp_path):
    (tmp_path / "net.onnx").write_text("earlier")
    (tmp_path / "net.onnx.data").mkdir()
    with pytest.raises(nd.FormatError, match=r"net\.onnx\.data"):
        nd.to_onnx(graph_of(nd.relu), tmp_path / "net.onnx", external_weights=True)
    assert (tmp_path / "net.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"opset": 10}, "11 to"), ({"opset": 99}, "11 to"), ({"external_weights": True}, "a path")],
)
def test_wrong_options(options, message):
    with pytest.raises(nd.ArgumentError, match=message):
        nd.to_onnx(graph_of(nd.relu), **options)


def test_every_operator_is_valid_in_the_oldest_opset():
    graph = every_operator()
    refused = {problem.name for problem in nd.check_support(graph, "onnx")}
    graph = nd.compose.extract(graph, [k for k, v in graph.outputs.items() if v not in refused])
    model = nd.to_onnx(graph, opset=11)
    onnx.checker.check_model(model, full_check=True)
    theirs = session_of(model).run(None, {"x": np.float32([SAMPLE])})
    for ours, result in zip(graph.run(SAMPLE).values(), theirs, strict=True):
        np.testing.assert_allclose(result[0], ours, rtol=1e-3, atol=1e-4)
