"""Loops and scans are unrolled."""

import numpy as np
import pytest

import ncet_dsl as nd
import ncet_import as ni
from tests.support.onnx_models import assert_imports, model_of, weights

# As tf2onnx writes a Keras layer: the weights are carried, and the body computes the condition.
KERAS = """t = Transpose<perm=[1,0,2]>(x) s = Shape<end=1>(x) d = Concat<axis=0>(s, width)
    start = Expand(zero, d)
    count, last, kept, all = Loop(most, go, first, start, w) <body = step
        (int64 i, bool c, int64 n, float[?,2] h, float[3,2] v)
        => (bool more, int64 next, float[?,2] new, float[3,2] v, float[?,2] copy)
        <int64 one = {1}, float[2,2] u = {0.5, -1, 1, 0.25}> {
            row = Gather(t, n) a = MatMul(row, v) b = MatMul(h, u) z = Add(a, b) new = Relu(z)
            copy = Identity(new) next = Add(n, one) more = Less(next, steps)
        }>
    shifted = Add(all, last) y = Transpose<perm=[1,0,2]>(shifted)"""


def keras(outputs="float[?] y, float[?] last", body=KERAS, **changes):
    stored = {"width": [2], "zero": 0.0, "most": 4, "go": True, "first": 0, "steps": 4}
    return model_of("float[N,4,3] x", body, outputs, w=weights(3, 2), **stored | changes)


@pytest.mark.parametrize(
    ("changes", "length"), [({}, 4), ({"most": 2}, 2), ({"most": 2**63 - 1, "steps": 3}, 3)]
)
def test_a_keras_rnn(changes, length):
    graph = assert_imports(keras(**changes))
    assert graph.output_shapes == {"y": (length, 2), "last": (2,)}
    assert set(graph.parameters) == {"w", "u"} and "z[1]" in graph
    assert nd.check_support(graph, "milp") == ()


def loop(inner, count="n", condition="go", result="y", state="x"):
    return f"""{result} = Loop({count}, {condition}, {state}) <body = b_{result}
        (int64 i_{result}, bool c_{result}, float[?,2] h_{result})
        => (bool d_{result}, float[?,2] g_{result}) {inner}>"""


def looped(body, n=3):
    return model_of("float[N,2] x", body, n=n, go=True, zero=0.0)


def test_nested_loops_and_no_step():
    inner = loop("{ d_g = Identity(c_g) g_g = Add(h_g, x) }", result="g", state="h_y")
    body = loop(f"{{ d_y = Identity(c_y) {inner} g_y = Abs(g) }}")
    assert assert_imports(looped(body)).run([1, -1])["y"].tolist() == [10, 2]
    assert ni.from_onnx(looped(body, 0)).run([1, -1])["y"].tolist() == [1, -1]


def test_two_bodies_with_different_weights_of_one_name():
    inner = "<float[2] w = {{{0}, 1}}> {{ d_{1} = Identity(c_{1}) g_{1} = Mul(h_{1}, w) }}"
    body = loop(inner.format(2, "a"), result="a") + loop(inner.format(3, "y"), state="a")
    assert assert_imports(looped(body, 2)).run([1, 1])["y"].tolist() == [36, 1]


@pytest.mark.parametrize(
    ("inner", "n", "error", "message"),
    [
        (
            "m = ReduceMax<keepdims=0>(h_y) d_y = Less(m, zero) g_y = Neg(h_y)",
            3,
            nd.ExactnessContractError,
            "Loop 'y' .* condition depends on an input",
        ),
        ("d_y = Identity(c_y) g_y = Neg(h_y)", 10**9, nd.FormatError, "1,000,000,000 steps"),
        ("d_y = Identity(c_y) g_y = Atan(h_y)", 3, nd.UnsupportedOperatorError, "1 node:\n- Atan"),
    ],
)
def test_loops_that_are_refused(inner, n, error, message):
    with pytest.raises(error, match=message):
        ni.from_onnx(looped(loop(f"{{ {inner} }}"), n))


@pytest.mark.parametrize(("back_in", "back_out"), [(0, 0), (1, 0), (0, 1)])
def test_scan(back_in, back_out):
    body = f"""s = ReduceSum<keepdims=0>(x, one)
        last, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            scan_input_directions=[{back_in}], scan_output_directions=[{back_out}],
            body = step (float[?,2] h, float[?,2] row) => (float[?,2] new, float[?,2] out)
            {{ z = Sub(row, h) new = Abs(z) out = Neg(z) }}>"""
    assert_imports(model_of("float[N,3,2] x", body, "float[?] y, float[?] last", one=[1]))


def test_a_sequence_is_reversed_as_in_a_bidirectional_layer():
    body = """s = Shape<end=1>(x) n = Expand(length, s)
        y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)"""
    graph = assert_imports(model_of("float[N,3] x", body, length=3))
    np.testing.assert_array_equal(graph.run([1, 2, 3])["y"], [3, 2, 1])
