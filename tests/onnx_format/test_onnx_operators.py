"""Each kind of operator, with the attributes that importers tend to get wrong."""

from itertools import product

import numpy as np
import pytest

import ncet_dsl as nd
import ncet_import as ni
from tests.support.onnx_models import assert_imports, kinds, model_of, weights


@pytest.mark.parametrize(("trans_a", "trans_b"), list(product((0, 1), repeat=2)))
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (-0.5, 1.0), (1.0, 2.5), (2.0, 0.0)])
@pytest.mark.parametrize("addend", [None, (), (4,), (1, 4), (2, 1), (2, 4)])
def test_gemm(trans_a, trans_b, alpha, beta, addend):
    attributes = f"transA={trans_a}, transB={trans_b}, alpha={alpha}, beta={beta}"
    stored = {"w": weights(4, 3) if trans_b else weights(3, 4)}
    stored |= {} if addend is None else {"c": weights(*addend)}
    body = f"y = Gemm<{attributes}>(x, {', '.join(stored)})"
    assert_imports(model_of("float[3,2] x" if trans_a else "float[2,3] x", body, **stored))


def test_gemm_with_the_input_as_its_second_operand():
    body = "t = Gemm<transB=1>(w, x)\ny = Transpose(t)"
    assert assert_imports(model_of("float[N,3] x", body, w=weights(4, 3))).output_shapes == {
        "y": (4,)
    }


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Max", "Min"])
@pytest.mark.parametrize("order", ["x, c", "c, x"])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1), (1, 2, 3), (1, 1, 1)])
def test_constants_broadcast_on_either_side(op, order, shape):
    graph = assert_imports(model_of("float[N,2,3] x", f"y = {op}({order})", c=weights(*shape)))
    assert len(kinds(graph)) == 1


@pytest.mark.parametrize(
    ("x", "w"),
    [("2,3", (3,)), ("3", (3, 2)), ("3", (4, 3, 2)), ("N,2,3", (3, 4)), ("N,1,1,3", (2, 3, 4))],
)
def test_matmul_ranks(x, w):
    assert_imports(model_of(f"float[{x}] x", "y = MatMul(x, w)", w=weights(*w)))


@pytest.mark.parametrize(
    ("op", "shape", "x"), [("Gemm", (3, 3), "N,3"), ("Conv", (3, 3, 1), "N,3,4")]
)
def test_a_layer_without_bias_after_one_with(op, shape, x):
    body = f"h = {op}(x, w, b)\ny = {op}(h, v)"
    stored = {"w": weights(*shape), "v": weights(*shape, seed=1), "b": weights(3)}
    assert_imports(model_of(f"float[{x}] x", body, **stored))


PADDINGS = ["pads=[0,0,0,0]", "pads=[2,0,1,1]", "pads=[1,1,1,1]"]
PADDINGS += [f'auto_pad="{mode}"' for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("window", ["strides=[1,1]", "strides=[2,2]", "dilations=[2,1]"])
@pytest.mark.parametrize("groups", [1, 2])
def test_convolutions(op, padding, window, groups):
    if op == "Conv" and "SAME" in padding and "dilations" in window:
        window = "strides=[3,1]"  # onnxruntime does not run that combination
    body = f"y = {op}<{padding}, {window}, group={groups}>(x, w, b)"
    model = model_of("float[N,4,6,5] x", body, w=weights(4, 4 // groups, 3, 2), b=weights(4))
    assert len(kinds(assert_imports(model))) == 1


@pytest.mark.parametrize(
    "op", ["MaxPool<", *(f"AveragePool<count_include_pad={n}," for n in (0, 1))]
)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("ceil", "size"), list(product((0, 1), (4, 5))))
def test_pools_on_negative_inputs(op, padding, ceil, size):
    body = f"y = {op} kernel_shape=[3,3], strides=[2,2], {padding}, ceil_mode={ceil}>(x)"
    assert_imports(model_of(f"float[N,2,{size},6] x", body, opset=19), low=-5.0, high=-1.0)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Slice<starts=[1], ends=[1000], axes=[2]>(x)"),
        (7, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x)"),
        (7, 'y = Pad<pads=[0,0,1,2,0,0,0,2], mode="reflect">(x)'),
        (7, "y = Pad<pads=[0,0,-1,0,0,0,1,-2]>(x)"),
        (7, "y = Clip<min=-0.5>(x)"),
        (7, "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)"),
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,2.0], mode="linear">(x)'),
        (7, "t = Unsqueeze<axes=[1,5]>(x)\ny = Squeeze<axes=[5]>(t)"),
        (7, "a, y = Split<axis=3, split=[1,3]>(x)"),
        (7, "y = ReduceSum<axes=[1,3], keepdims=0>(x)"),
        (7, "y, mask = Dropout<ratio=0.3>(x)"),
        (7, "y = BatchNormalization(x, c, c, c, positive)"),
        (7, "y = BatchNormalization<spatial=0>(x, whole, whole, whole, whole)"),
        (9, "y, places = TopK<k=2>(x)"),
        (10, "y = Resize(x, scales)"),
        (11, "y = Softmax<axis=2>(x)"),
        (11, "y = LogSoftmax(x)"),
        (13, "y, places = TopK<axis=2, largest=0>(x, two)"),
        (13, "y = Where(mask_, x, last)"),
        (13, "y = PRelu(x, last)"),
        (13, "y = Slice(x, far, far_end, two, back)"),
        (13, 'y = Einsum<equation="bchw,chw->bh">(x, whole)'),
        (14, "y = Trilu<upper=0>(x)"),
    ],
)
def test_spellings_of_each_opset(opset, body):
    stored = {
        "c": weights(2),
        "positive": weights(2) ** 2,
        "whole": weights(2, 3, 4) ** 2,
        "last": weights(4),
        "scales": np.float32([1, 1, 0.7, 2]),
        "mask_": weights(3, 4) > 0,
        "two": [2],
        "far": [-100],
        "far_end": [-1000],
        "back": [-1],
    }
    assert_imports(model_of("float[N,2,3,4] x", body, opset=opset, **stored))


@pytest.mark.parametrize("channels", [1, 2])
def test_col2im(channels):
    body = "y = Col2Im<pads=[1,0,0,1], strides=[2,1], dilations=[1,2]>(x, size, block)"
    model = model_of(f"float[N,{4 * channels},4] x", body, size=[3, 3], block=[2, 2])
    assert assert_imports(model).output_shapes == {"y": (channels, 3, 3)}


def test_clip_to_the_largest_float_is_no_limit():
    model = model_of("float[N,2] x", "y = Clip(x, a, b)", a=0.0, b=float(np.finfo("f").max))
    assert ni.from_onnx(model).node("y").operator.attributes == {"low": 0.0, "high": None}


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("g = Sigmoid(x)\ny = Mul(g, x)", ["silu"]),
        (
            "u = Div(x, root)\ne = Erf(u)\ng = Add(e, one)\nh = Mul(x, half)\ny = Mul(h, g)",
            ["gelu"],
        ),
        (
            "u = Div(x, root)\ne = Erf(u)\ng = Add(one, e)\nh = Mul(half, g)\ny = Mul(x, h)",
            ["gelu"],
        ),
        ("c = Greater(x, far)\ns = Softplus(x)\ny = Where(c, x, s)", ["softplus"]),
        ("s = Add(x, hide)\ny = Softmax(s)", ["softmax"]),
        ("s = Where(mask, never, x)\ny = Softmax(s)", ["softmax"]),
    ],
)
def test_groups_of_nodes_become_one_operator(body, kind):
    stored = {"root": 2**0.5, "one": 1.0, "half": 0.5, "never": -np.inf, "far": 20.0}
    stored |= {"hide": np.float32([0, -np.inf, 0]), "mask": [True, False, False]}
    assert kinds(assert_imports(model_of("float[N,3] x", body, **stored))) == kind


@pytest.mark.parametrize("op", ["Sigmoid", "Softplus", "Gelu", "Exp", "Mish", "Tanh"])
@pytest.mark.parametrize("shift", [-200.0, -30.0, -12.0, -5.0])
def test_a_saturated_output_passes_the_self_check(op, shift):
    assert_imports(model_of("float[1,1] x", f"h = Add(x, c)\ny = {op}(h)", opset=20, c=shift))


def test_erf_of_another_multiple_is_not_gelu():
    body = "u = Div(x, root)\ne = Erf(u)\ng = Add(e, one)\ny = Mul(x, g)"
    assert "erf" in kinds(assert_imports(model_of("float[N,3] x", body, root=1.41422, one=1.0)))


@pytest.mark.parametrize(
    "body",
    [
        "c = Greater(x, zero)\nn = Mul(x, half)\ny = Where(c, x, n)",
        "a = Abs(x)\nc = Greater(a, half)\ns = Sign(x)\nm = Mul(s, half)\nd = Sub(x, m)\n"
        "y = Where(c, d, zero)",
        "c = LessOrEqual(x, half)\ny = Where(c, half, x)",
        "h = Abs(x)\ng = Less(h, half)\nc = Not(g)\ny = Where(c, h, half)",
        "g = Less(x, zero)\nc = Cast<to=9>(g)\ny = Where(c, zero, x)",
        "g = Greater(x, zero)\nc = Cast<to=1>(g)\ny = Mul(x, c)",
        "s = Sign(x)\ny = Mul(s, x)",
        "y = ThresholdedRelu<alpha=0.0>(x)",
        "a = Less(x, zero)\ni = Where(a, zero, x)\nb = Greater(x, half)\ny = Where(b, half, i)",
        "a = Greater(x, half)\nn = Neg(half)\nb = Less(x, n)\nc = Or(a, b)\nm = Abs(x)\n"
        "y = Where(c, m, half)",
        "a = Greater(x, half)\nb = Not(a)\np = Cast<to=1>(a)\nq = Cast<to=1>(b)\n"
        "u = Mul(p, x)\nv = Mul(q, half)\ny = Add(u, v)",
        "h = MatMul(x, w)\nc = GreaterOrEqual(x, h)\ny = Where(c, x, h)",
    ],
)
def test_where_with_branches_that_agree(body):
    graph = assert_imports(model_of("float[N,3] x", body, zero=0.0, half=0.5, w=weights(3, 3)))
    assert nd.check_support(graph, "milp") == ()


@pytest.mark.parametrize("threshold", [1e-7, 0.5, 1e6])
def test_where_that_jumps_stays_a_step_even_where_sampling_would_miss_it(threshold):
    model = model_of("float[N,3] x", "c = Greater(x, t)\ny = Where(c, x, z)", t=threshold, z=0.0)
    graph, edge = ni.from_onnx(model), float(np.float32(threshold))
    assert graph.run([edge / 2, edge, 2 * edge])["y"].tolist() == [0, 0, 2 * edge]
    with pytest.raises(nd.ExactnessContractError, match="Greater"):
        nd.form_milp(graph, (0, 2 * edge))


@pytest.mark.parametrize(
    "body",
    [
        "y = Sign(x)",
        "y = ThresholdedRelu<alpha=1e-6>(x)",
        "c = Greater(x, zero)\ny = Cast<to=1>(c)",
        "c = Greater(x, zero)\nm = Cast<to=1>(c)\nr = Mul(x, m)\ny = Add(r, m)",
        "c = Greater(x, zero)\nm = Cast<to=1>(c)\nh = MatMul(m, w)\nd = Less(h, zero)\n"
        "y = Where(d, zero, h)",
        "h = MatMul(x, w)\nc = Greater(h, zero)\ny = Where(c, x, zero)",
    ],
)
def test_jumps_that_do_not_cancel_have_no_milp(body):
    graph = assert_imports(model_of("float[N,3] x", body, zero=0.0, w=weights(3, 3)))
    assert nd.check_support(graph, "milp") != ()


@pytest.mark.parametrize(
    "body",
    [
        "s = Sign(w)\nh = Mul(x, s)",
        "a = Abs(w)\nc = Greater(x, zero)\nn = Mul(x, a)\nh = Where(c, x, n)",
    ],
)
def test_a_weight_whose_numbers_were_written_in_cannot_be_replaced(body):
    graph = assert_imports(
        model_of("float[N,3] x", body + "\ny = Add(h, w)", zero=0.0, w=weights(3))
    )
    with pytest.raises(nd.WeightsError, match="'w'"):
        ni.load_weights(graph, {"w": -2 * weights(3)})


@pytest.mark.parametrize(
    "node", ["MatMul(x, w)", "Gemm<transB=1>(x, w, b)", "Gemm<alpha=2.0>(x, w)"]
)
def test_a_large_weight_that_is_almost_empty_is_a_parameter(node):
    matrix = np.diag(weights(1024)) + np.eye(1024, k=3, dtype=np.float32)
    graph = assert_imports(model_of("float[N,1024] x", f"y = {node}", w=matrix, b=weights(1024)))
    np.testing.assert_array_equal(graph.parameters["w"], matrix)
    with pytest.raises(ValueError, match="WRITEABLE"):
        graph.parameters["w"].setflags(write=True)
    doubled = ni.load_weights(graph, {**graph.parameters, "w": 2 * matrix})
    x = np.arange(1024.0)
    np.testing.assert_allclose(doubled.run(x)["y"], graph.run(2 * x)["y"])
    assert nd.output_bounds(doubled, (x, x), np.ones(1024)).contains(doubled.run(x)["y"].sum())
