"""What onnxruntime adds to the standard or computes differently, and hidden changes of meaning."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ncet_dsl as nd
import ncet_import as ni
from tests.support.onnx_models import assert_imports, model_of, weights

DISAGREEMENTS = [
    ('Resize<mode="linear">(x, , s)', "sizes in place of scales"),
    ('MaxPool<auto_pad="SAME_UPPER", kernel_shape=[1,2], dilations=[1,2]>(x)', "gives shape"),
    ('AveragePool<auto_pad="SAME_LOWER", kernel_shape=[1,2], strides=[1,5]>(x)', "with pads"),
    ('Conv<auto_pad="SAME_UPPER", strides=[1,5]>(x, w)', "with pads"),
    ('Conv<auto_pad="SAME_UPPER", dilations=[1,2]>(x, w)', "cannot run it"),
    ('ConvTranspose<auto_pad="SAME_UPPER", strides=[1,5]>(x, w)', "gives shape"),
]


@pytest.mark.parametrize(("node", "cause"), DISAGREEMENTS)
@pytest.mark.parametrize("rest", ["y = Neg(odd)", "d = Sub(odd, far) y = Relu(d)"])
def test_a_disagreement_with_the_specification_is_named_even_if_it_is_hidden(node, cause, rest):
    stored = {"s": np.float32([1, 1, 1, 1.1]), "w": weights(1, 1, 1, 2), "far": 1e6}
    model = model_of("float[N,1,1,5] x", f"odd = {node} {rest}", opset=19, **stored)
    with pytest.raises(
        nd.GraphCaptureError, match=f"specification disagree on .*'odd'.*{cause}"
    ) as e:
        ni.from_onnx(model)
    assert "mix" not in str(e.value)


def optimised(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "fused.onnx")


ACTIVATIONS = ["Relu", "Tanh", "LeakyRelu<alpha=0.3>", "HardSigmoid<alpha=0.4, beta=0.3>"]


@pytest.mark.parametrize(
    ("shape", "body", "fused"),
    [
        *(("N,3", f"h = Gemm<transB=1>(x, m, b) y = {a}(h)", "FusedGemm") for a in ACTIVATIONS),
        *(
            ("N,3,4,4", f"h = Conv<strides=[2,1]>(x, w, b) y = {a}(h)", "FusedConv")
            for a in ACTIVATIONS
        ),
        ("N,3,4,4", "h = Conv(x, w, b) y = Clip(h, half, one)", "FusedConv"),
        (
            "N,3,3",
            "t = Transpose<perm=[0,2,1]>(x) h = MatMul(x, t) y = Mul(h, half)",
            "FusedMatMul",
        ),
        ("N,3", "h = Mul(x, half) s = Sigmoid(h) y = Mul(x, s)", "QuickGelu"),
        (
            "N,3",
            "a = Add(x, b) u = Div(a, root) e = Erf(u) g = Add(e, one) "
            "h = Mul(a, g) y = Mul(h, half)",
            "BiasGelu",
        ),
        (
            "N,2,3",
            "r = Relu(x) a = Add(x, r) y = LayerNormalization(a, b, b)",
            "SkipLayerNormalization",
        ),
    ],
)
def test_what_the_optimiser_of_onnxruntime_writes(shape, body, fused, tmp_path):
    stored = {"m": weights(3, 3), "w": weights(3, 3, 2, 2), "b": weights(3)}
    model = model_of(f"float[{shape}] x", body, half=0.5, one=1.0, root=2**0.5, **stored)
    model = optimised(model, tmp_path)
    assert fused in {node.op_type for node in model.graph.node}
    assert_imports(model)


def test_a_fused_convolution_with_a_shortcut():
    body = 'y = com.microsoft.FusedConv<activation="Relu">(x, w, b, x)'
    model = model_of("float[N,2,3,3] x", body, w=weights(2, 2, 1, 1), b=weights(2))
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_imports(model)


@pytest.mark.parametrize(
    ("body", "attribute"),
    [
        ("y = LayerNormalization<stash_type=16>(x, w)", "stash_type"),
        ("y = RMSNormalization<stash_type=10>(x, w)", "stash_type"),
        ("y = Attention<softmax_precision=10>(x, x, x)", "softmax_precision"),
    ],
)
def test_half_precision_hidden_in_an_attribute_is_refused(body, attribute):
    with pytest.raises(nd.ExactnessContractError, match=attribute):
        ni.from_onnx(model_of("float[N,1,2,3] x", body, opset=23, w=weights(3)))


def test_a_weight_is_rounded_by_its_cast():
    graph = ni.from_onnx(model_of("float[N,1] x", "v = Cast<to=1>(w) y = Sub(x, v)", w=[0.1]))
    assert graph.run([np.float32(0.1)])["y"] == 0


def test_the_largest_float32_is_a_real_limit_in_float64():
    model = model_of("double[N,1] x", "y = Clip(x, , b)", "double[?] y", b=np.array(1e50))
    assert ni.from_onnx(model).run([1e60])["y"] == 1e50


@pytest.mark.parametrize(("batch", "options"), [("N", {}), ("4", {"batch_axis": 0})])
def test_a_batch_size_that_shows_only_far_out(batch, options):
    body = "s = Shape<end=1>(x) n = Cast<to=1>(s) m = Mul(x, n) d = Sub(m, far) y = Relu(d)"
    with pytest.raises(nd.GraphCaptureError, match="'n' is computed from the size of the batch"):
        ni.from_onnx(model_of(f"float[{batch},3] x", body, far=1e6), **options)


def test_a_guard_that_the_box_would_set_off_is_never_silent():
    body = "h = Mul(x, k) e = {}(h) i = IsInf(e) y = Where(i, k, {})"
    for curve, factor in [("Exp", 0.01), ("Abs", 1e35)]:
        with pytest.raises(nd.ExactnessContractError, match="overflows"):
            ni.from_onnx(model_of("float[N,1] x", body.format(curve, "x"), k=factor))
        graph = ni.from_onnx(model_of("float[N,1] x", body.format(curve, "e"), k=factor))
        with pytest.warns(UserWarning, match="float32"):
            nd.verify(graph, nd.Property((1, 1e4), nd.symbols(graph)["y"] >= -1e30))
