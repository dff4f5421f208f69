"""Rounding, comparisons, integers and quantised models."""

import numpy as np
import onnx
import pytest
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, quantization

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.onnx_reader.nodes.registry import CONVERTERS
from tests.support.onnx_models import kinds, model_of, weights

# Many lie exactly on a jump, where the conventions differ.
POINTS = np.float32([-7, -3, -2.5, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2.5, 3, 7, 300])
STORED = {"zero": 0.0, "half": 0.5, "tenth": 0.1, "m": -1.5, "top": 255.0, "three": 3, "less": -3}


def unfused(model):
    options = SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return InferenceSession(model.SerializeToString(), options)


def of_points(body, output="float"):
    return model_of("float[N,1] x", body, f"{output}[?] y", opset=21, **STORED)


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {op}(x)" for op in ("Sign", "Floor", "Ceil", "Round", "ThresholdedRelu")),
        "y = Mod<fmod=1>(x, m)",
        "y = Shrink<lambd=1.0, bias=0.5>(x)",
        *(
            f"c = {op}(x, half) y = Where(c, x, m)"
            for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
        ),
        "a = Less(m, x) b = Less(x, half) c = Xor(a, b) y = Cast<to=1>(c)",
        "c = Cast<to=9>(x) y = Cast<to=1>(c)",
        "i = Cast<to=6>(x) y = Cast<to=1>(i)",
        "r = Round(x) c = Clip(r, zero, top) i = Cast<to=2>(c) y = Cast<to=1>(i)",
        "r = Round(x) c = Clip(r, half, top) i = Cast<to=2>(c) y = Cast<to=1>(i)",
        *(
            f"i = Cast<to=7>(x) j = {op}(i, {other}) y = Cast<to=1>(j)"
            for op in ("Div", "Mod", "Mod<fmod=1>", "Mul")
            for other in ("three", "less")
        ),
        "c = Less(x, half) j = Where(c, three, less) k = Div(j, less) y = Cast<to=1>(k)",
        "s = Sign(x) a = Add(s, tenth) y = Sign(a)",
        "s = Sign(x) t = Neg(tenth) a = Add(t, s) y = Sign(a)",
        "q = QuantizeLinear(x, half) y = DequantizeLinear(q, half)",
        "q = QuantizeLinear<output_dtype=3>(x, half) y = DequantizeLinear(q, m)",
    ],
)
def test_steps_run_as_in_onnxruntime_and_are_bounded(body):
    model = of_points(body)
    graph = ni.from_onnx(model)
    (theirs,) = unfused(model).run(None, {"x": POINTS[:, None]})
    np.testing.assert_array_equal(graph.run(POINTS[:, None])["y"], theirs)
    for ends in ((-3, 3), (0, 0.5), (-2.5, -2.5)):
        inside = theirs[(ends[0] <= POINTS) & (ends[1] >= POINTS)]
        assert nd.propagate_bounds(graph, ends)["y"].contains(inside)


def test_a_sign_that_skips_zero_is_one_step():
    graph = ni.from_onnx(of_points("s = Sign(x) a = Add(s, tenth) y = Sign(a)"))
    assert kinds(graph) == ["compare", "mul", "sub"]


@pytest.mark.parametrize(
    ("body", "output"), [("Less(x, half)", "bool"), ("Cast<to=7>(x)", "int64")]
)
def test_a_model_whose_only_output_is_not_real(body, output):
    model = of_points(f"y = {body}", output)
    (theirs,) = unfused(model).run(None, {"x": POINTS[:, None]})
    np.testing.assert_array_equal(ni.from_onnx(model).run(POINTS[:, None])["y"], theirs)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("i = Cast<to=7>(x) y = Gather(x, i)", "indices computed from an input"),
        ("i = Cast<to=2>(x) y = Cast<to=1>(i)", r"Clip it to \[0, 255\]"),
        ("q = QuantizeLinear(x, half) s = Add(q, q) y = Cast<to=1>(s)", "uint8 wraps around"),
        ("i = Cast<to=6>(x) a = ReduceMean(i) y = Cast<to=1>(a)", "not implemented for integers"),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "quantize_static"),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", "less precision"),
    ],
)
def test_integers_that_are_refused(body, message):
    with pytest.raises(nd.LoweringError, match=message):
        ni.from_onnx(of_points(body))


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": weights(16, 2, 6, 6)}])

    def get_next(self):
        return next(self.batches, None)


CNN = """c = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(c) p = MaxPool<kernel_shape=[2,2]>(r)
    d = Conv(p, v) l = LeakyRelu<alpha=0.2>(d) s = Sigmoid(p) t = Mul(l, s) a = Add(t, p)
    j = Concat<axis=1>(a, l) e = AveragePool<kernel_shape=[3,3]>(j) g = GlobalAveragePool(e)
    f = Flatten(g) h = Gemm<transB=1>(f, u, b) y = MatMul(h, last)"""


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("kind", "per_channel"), [("QInt8", True), ("QUInt8", False)])
def test_what_the_quantiser_of_onnxruntime_writes(form, kind, per_channel, tmp_path):
    stored = {"w": weights(3, 2, 3, 3), "v": weights(3, 3, 1, 1), "b": weights(3)}
    model = model_of("float[N,2,6,6] x", CNN, u=weights(3, 6), last=weights(3, 2), **stored)
    quantization.quantize_static(
        model,
        tmp_path / "small.onnx",
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[kind],
        weight_type=quantization.QuantType[kind],
        per_channel=per_channel,
        reduce_range=True,  # some processors saturate on the full range
    )
    graph, samples = ni.from_onnx(tmp_path / "small.onnx"), weights(200, 2, 6, 6, seed=1)
    (theirs,) = unfused(onnx.load(tmp_path / "small.onnx")).run(None, {"x": samples})
    ours = graph.run(samples)["y"]
    # A sample differs if float32 puts one of its thousand values on the other side of a jump.
    assert np.isclose(ours, theirs, atol=1e-5).all(axis=1).mean() > 0.9
    assert len(np.unique(theirs)) > 30
    box = (samples[0] - 0.01, samples[0] + 0.01)
    assert nd.propagate_bounds(graph, box)["y"].contains(ours[0])


def test_a_value_that_is_on_the_grid_is_not_rounded_again():
    body = """q = QuantizeLinear(x, tenth) d = DequantizeLinear(q, tenth) f = Flatten(d)
        p = QuantizeLinear(f, {0}) y = DequantizeLinear(p, {0})"""
    counts = [
        kinds(ni.from_onnx(of_points(body.format(s)))).count("round") for s in ("tenth", "half")
    ]
    assert counts == [1, 2]


def test_sums_that_some_processors_saturate_are_right_or_named():
    body = """q = QuantizeLinear(x, fine, z) p = QLinearMatMul(q, fine, z, w, fine, s, coarse, z)
        y = DequantizeLinear(p, coarse, z)"""
    stored = {"z": np.uint8(0), "s": np.int8(0), "w": np.full((64, 16), 127, np.int8)}
    model = model_of("float[N,64] x", body, fine=2.0**-8, coarse=0.25, **stored)
    expected = np.round(64 * 255 * 127 * 2.0**-16 / 0.25) * 0.25
    (theirs,) = unfused(model).run(None, {"x": np.ones((2, 64), np.float32)})
    if (theirs == expected).all():
        assert (ni.from_onnx(model).run(np.ones(64))["y"] == expected).all()
    else:
        with pytest.raises(nd.GraphCaptureError, match=r"QLinearMatMul 'p'.*reduce_range"):
            ni.from_onnx(model)


def test_a_claim_about_a_quantised_model_is_decided_as_by_enumeration():
    body = """q = QuantizeLinear(x, tenth) d = DequantizeLinear(q, tenth) h = Sub(d, half)
        a = Abs(h)
        r = QuantizeLinear(a, half) e = DequantizeLinear(r, half) y = Sub(e, a)"""
    model = of_points(body)
    graph, grid = ni.from_onnx(model), np.float32(np.arange(21)[:, None] / 10)
    largest = unfused(model).run(None, {"x": grid})[0].max()
    y = nd.symbols(graph)["y"]
    statuses = [
        nd.verify(graph, nd.Property((0, 2), y <= largest + d)).status for d in (0.01, -0.01)
    ]
    assert statuses == ["holds", "violated"]


def test_the_allowance_for_jumps_does_not_hide_a_wrong_step(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Round", lambda call: nd.floor(call.x.ref))
    body = "h = MatMul(x, w) r = Round(h) y = MatMul(r, w)"
    with pytest.raises(nd.GraphCaptureError, match="first at 'r'"):
        ni.from_onnx(model_of("float[N,32] x", body, w=weights(32, 32)))
