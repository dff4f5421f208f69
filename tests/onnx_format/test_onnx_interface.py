"""Batch axes, names, folding, the self-check and the error that lists offenders."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.onnx_reader.nodes.registry import CONVERTERS
from tests.support.onnx_models import assert_imports, kinds, model_of, weights


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        ("1,3", {}, (3,)),
        ("N,3", {}, (3,)),
        ("?,1,3", {}, (1, 3)),
        ("2,3", {}, (2, 3)),
        ("1", {}, (1,)),
        ("3", {}, (3,)),
        ("N", {}, ()),
        ("1,3", {"batch_axis": None}, (1, 3)),
        ("4,3", {"batch_axis": 0}, (3,)),
        ("5,N,3", {"batch_axis": 1}, (5, 3)),
        ("N,3,H", {"input_shapes": {"x": (3, 7)}}, (3, 7)),
    ],
)
def test_batch_axis(declared, options, shape):
    graph = ni.from_onnx(model_of(f"float[{declared}] x", "y = Relu(x)"), **options)
    assert (graph.input_shapes, graph.output_shapes) == ({"x": shape}, {"y": shape})


def test_a_fixed_batch_written_into_a_reshape():
    model = model_of("float[4,2,3] x", "y = Reshape(x, s)", s=[4, -1])
    assert ni.from_onnx(model, batch_axis=0).output_shapes == {"y": (6,)}


def test_a_symbolic_batch_that_runs_on_one_sample_only():
    assert_imports(model_of("float[N,2,3] x", "y = Reshape(x, s)", s=[1, 6]))


def test_inputs_with_and_without_a_batch_axis():
    graph = assert_imports(model_of("float[N,3] x, float[3] shift", "y = Sub(x, shift)"))
    assert graph.input_shapes == {"x": (3,), "shift": (3,)}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, nd.ShapeError, r"\(3, \?\).*input_shapes"),
        ({"input_shapes": {"x": (4, 2)}}, nd.ShapeError, r"not \(4, 2\)"),
        ({"input_shapes": {"xs": (3, 2)}}, nd.ArgumentError, "Did you mean 'x'"),
        ({"batch_axis": 3}, nd.ArgumentError, "3 axes"),
        ({"batch": 0}, nd.ArgumentError, "batch_axis"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        ni.from_onnx(model_of("float[N,3,H] x", "y = Relu(x)"), **options)


def test_names_are_the_files_and_initializers_are_not_inputs():
    body = "linear = Relu(x)\nrelu = Gemm<transB=1>(linear, w)\ny = Identity(relu)"
    model = model_of(
        "float[N,3] x, float[2,3] w", body, "float[?] y, float[?] relu", w=weights(2, 3)
    )
    before = model.SerializeToString()
    graph = assert_imports(model)
    assert (graph.input_names, graph.output_names) == (("x",), ("y", "relu"))
    assert graph.node("linear").operator.kind == "relu"
    np.testing.assert_array_equal(graph.parameters["w"], weights(2, 3))
    assert graph.source_dtype == "float32"
    assert model.SerializeToString() == before


def test_an_operation_on_parameters_keeps_its_link_to_them():
    body = "t = Transpose(w)\na = Abs(t)\ny = MatMul(x, a)"
    assert list(assert_imports(model_of("float[N,3] x", body, w=weights(2, 3))).parameters) == ["w"]


def test_shape_chains_fold_and_leave_one_reshape():
    body = """s = Shape(x)\nn = Gather(s, zero)\nu = Unsqueeze(n, first)
        t = Concat<axis=0>(u, rest)\nf = Reshape(x, t)\ny = Relu(f)"""
    graph = assert_imports(model_of("float[N,2,3] x", body, zero=0, first=[0], rest=[-1]))
    assert kinds(graph) == ["reshape", "relu"]


def test_channels_last():
    body = """t = Transpose<perm=[0,3,1,2]>(x)\nc = Conv(t, w)
        y = Transpose<perm=[0,2,3,1]>(c)"""
    graph = assert_imports(model_of("float[N,5,4,3] x", body, w=weights(2, 3, 2, 2)))
    assert (kinds(graph), graph.output_shapes) == (["permute", "conv", "permute"], {"y": (4, 3, 2)})


def test_unsorted_and_dead_nodes():
    model = model_of("float[N,3] x", "y = Neg(h)\ndead = Floor(x)\nh = Relu(x)")
    assert kinds(ni.from_onnx(model)) == ["relu", "neg"]


def test_local_functions_and_a_constant_condition():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "mine": 1]>
        g (float[N,3] x) => (float[N,3] y) <bool c = {0}> {
            h = mine.Twice(x)
            y = If(c) <then_branch = a () => (float[N,3] p) { p = Floor(h) },
                       else_branch = b () => (float[N,3] q) { q = Relu(h) }>
        }
        <domain: "mine", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }""")
    assert kinds(assert_imports(model)) == ["add", "relu"]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_precisions(dtype):
    w = weights(2, 1, 2).astype(dtype)
    declared = dtype.replace("float64", "double")
    graph = ni.from_onnx(
        model_of(f"{declared}[N,1,2] x", "y = Conv(x, w)", f"{declared}[?] y", w=w)
    )
    assert graph.source_dtype == dtype
    np.testing.assert_allclose(graph.run(np.ones((1, 2)))["y"], w.astype(float).sum(axis=2))


@pytest.mark.parametrize(
    "mixing",
    [
        "m = ReduceMean(x, first)\nmixed = Sub(x, m)",
        "mixed = CumSum(x, zero)",
        "s = Shape<end=1>(x)\nn = Cast<to=1>(s)\nmixed = Div(x, n)",
    ],
)
def test_mixing_samples_is_refused(mixing):
    model = model_of("float[N,3] x", f"{mixing}\ny = Neg(mixed)", first=[0], zero=0)
    with pytest.raises(nd.GraphCaptureError, match=r"first at '(mixed|m)'"):
        ni.from_onnx(model)


def test_a_wrong_converter_is_caught_at_its_node(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Abs", lambda call: nd.relu(call.x.ref))
    model = model_of("float[1,3] x", "a = Neg(x)\nb = Abs(a)\ny = Neg(b)")
    with pytest.raises(nd.GraphCaptureError, match="first at 'b'"):
        ni.from_onnx(model)


def test_an_attribute_that_a_converter_does_not_read_is_refused(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "LeakyRelu", lambda call: nd.leaky_relu(call.x.ref))
    with pytest.raises(nd.UnsupportedOperatorError, match="alpha"):
        ni.from_onnx(model_of("float[1,3] x", "y = LeakyRelu<alpha=0.01>(x)"))


def test_an_unknown_attribute_is_refused():
    with pytest.raises(nd.FormatError, match="slope"):
        ni.from_onnx(model_of("float[1,3] x", "y = Relu<slope=2.0>(x)"))


def test_one_error_lists_every_offender():
    body = """a = Hardmax(x)\nb = Atan(a)\nc = Dropout(b, half, on)\nfine = Relu(c)
        d = mine.Secret(fine)\nalso_fine = Relu(d)\ny = Tan(also_fine)"""
    with pytest.raises(nd.ExactnessContractError) as caught:
        ni.from_onnx(model_of("float[N,3] x", body, half=0.5, on=True))
    assert [line.partition(":")[0] for line in str(caught.value).splitlines()[1:]] == [
        "- Hardmax 'a' has no faithful form",
        "- Atan 'b' is not implemented",
        "- Dropout 'c' has no faithful form",
        "- Secret 'd' is not implemented",
        "- Tan 'y' is not implemented",
    ]


@pytest.mark.parametrize("opset", [6, 1000])
def test_opsets_out_of_range(opset):
    with pytest.raises(nd.UnsupportedOperatorError, match=f"opset {opset}"):
        ni.from_onnx(model_of("float[N,3] x", "y = Relu(x)", opset=opset))


def test_a_weight_that_is_not_finite():
    model = model_of("float[N,2] x", "y = Mul(x, w)", w=np.float32([1, np.nan]))
    with pytest.raises(nd.ExactnessContractError, match="'w' is not finite"):
        ni.from_onnx(model)


def test_importing_loads_neither_torch_nor_cvxpy(tmp_path):
    onnx.save(model_of("float[N,3] x", "y = Relu(x)"), tmp_path / "net.onnx")
    code = "import sys, ncet_import as ni; ni.from_onnx(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "net.onnx"], text=True)
    assert not {"torch", "cvxpy"} & set(loaded.split())


@pytest.mark.parametrize(
    "mixture",
    [
        "m = ReduceMean<axes=[0]>(x)",
        "m = ReduceMax<axes=[0]>(x)",
        "m = CumSum(x, first)",
        "t = Transpose(x) s = Softmax(t) m = Transpose(s)",
    ],
)
@pytest.mark.parametrize(("batch", "options"), [("N", {}), ("4", {"batch_axis": 0})])
def test_mixing_that_shows_only_far_out(mixture, batch, options):
    body = f"{mixture} d = Sub(m, far) r = Relu(d) y = Add(x, r)"
    model = model_of(f"float[{batch},3] x", body, opset=13, far=1e6, first=np.array(0))
    with pytest.raises(nd.GraphCaptureError, match="combines different samples"):
        ni.from_onnx(model, **options)


@pytest.mark.parametrize("partial", ["Sqrt", "Acosh"])
def test_a_test_for_nan_is_not_dropped_with_its_root(partial):
    body = f"a = Add(x, far) r = {partial}(a) n = IsNaN(r) y = Where(n, far, x)"
    with pytest.raises(nd.ExactnessContractError, match="edge of its domain"):
        ni.from_onnx(model_of("float[N,3] x", body, far=1e6))


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ("e = Equal(x, z) y = Where(e, z, x)", {"z": 0.5}),
        ("i = IsInf(x) l = Less(x, z) n = And(l, i) y = Where(n, z, x)", {"z": 0.5}),
        (
            "a = Abs(x) n = Neg(a) p = Pad(n, pads, low) y = MaxPool<kernel_shape=[2]>(p)",
            {"pads": [0, 0, 0, 0, 0, 1], "low": -np.inf},
        ),
        ("w = DequantizeLinear(q, s) y = Mul(x, w)", {"q": np.int8([1, -2, 3]), "s": 0.1}),
        ("c = CumSum(n, a) y = Gather<axis=2>(x, c)", {"n": [0, 1, 1], "a": [0]}),
    ],
)
def test_spellings_of_exporters(body, stored):
    assert_imports(model_of("float[N,2,3] x", body, opset=13, **stored))


CLASSIFIER = """logits = MatMul(x, w) p = Softmax(logits) best = ArgMax<axis=1>(p)
    label = Gather(names, best)"""


def classifier():
    names = np.array(["safe", "unsafe"], object)
    return model_of(
        "float[N,3] x", CLASSIFIER, "string[?] label, float[?] p", w=weights(3, 2), names=names
    )


@pytest.mark.parametrize("outputs", [None, ["logits"], ("p", "logits", "x")])
def test_outputs_are_chosen_and_a_label_is_left_out(outputs):
    results = ni.from_onnx(classifier(), outputs=outputs).run([1, 0, 0])
    logits = weights(3, 2)[0]
    expected = {"logits": logits, "p": np.exp(logits) / np.exp(logits).sum(), "x": [1, 0, 0]}
    assert list(results) == list(outputs or ["p"])
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], rtol=1e-6)


@pytest.mark.parametrize(
    ("outputs", "error", "message"),
    [
        (["logit"], nd.ArgumentError, "Did you mean 'logits'"),
        ([], nd.ArgumentError, "empty"),
        (["p", "p"], nd.ArgumentError, "more than once"),
        ("p", nd.ArgumentError, "outputs"),
        (["label"], nd.ExactnessContractError, "ArgMax"),
    ],
)
def test_wrong_outputs(outputs, error, message):
    with pytest.raises(error, match=message):
        ni.from_onnx(classifier(), outputs=outputs)
