"""Valid ONNX models, and two ways to spoil them."""

import numpy as np
import onnx

from ncet_import.onnx_reader.nodes.registry import CONVERTERS
from tests.support.onnx_models import model_of, weights

NUMBERS = (0, 1, 2, 3, 5, -1, -2, -7, 100, 2**31, 2**40, 2**63 - 1, -(2**63))
REALS = (0.0, -1.0, 0.5, 1e30, 1e-30, np.inf, -np.inf, np.nan)


def seed_models():
    images = """c = Conv<pads=[1,0,1,0], strides=[1,1], group=1>(x, w, b)
        n = BatchNormalization<epsilon=0.1>(c, b, b, b, v)\nr = LeakyRelu<alpha=0.2>(n)
        p = MaxPool<kernel_shape=[2,2], strides=[1,2], ceil_mode=1, dilations=[1,1]>(r)
        u = ConvTranspose<strides=[2,1], output_padding=[1,0]>(p, w)
        z = Resize<mode="linear">(u, , scales)\ng = AveragePool<kernel_shape=[2,1]>(z)
        y = Flatten<axis=1>(g)"""
    shapes = """s = Shape(x)\nn = Slice(s, zero, one)\nt = Concat<axis=0>(n, rest)
        f = Reshape(x, t)\ng = Gather<axis=1>(f, picks)\np = Pad(g, pads)\nk = Tile(p, twice)
        a, b = Split<axis=1, num_outputs=2>(k)\nm = Max(a, b)\ny = Gemm<transB=1>(m, w)"""
    rows = """t = Transpose<perm=[0,2,1]>(x)\nm = MatMul(t, w)\nc = Clip(m, low, high)
        s = Softmax<axis=-1>(c)\nk, i = TopK<axis=1>(s, one)\nu = CumSum(k, axis)
        y = ReduceSum<keepdims=0>(u, one)"""
    switches = """h = Mul(x, w)\nc = Greater(h, low)\nn = Not(c)\nk = Where(n, low, h)\ns = Sign(k)
        a = Mul(s, k)\ny = Col2Im<pads=[1,0], strides=[1], dilations=[1]>(a, size, block)"""
    loop = """last, all = Loop(axis, go, x) <body = b (int64 i, bool c, float[?,2] h)
        => (bool d, float[?,2] g, float[?,2] o) { d = Identity(c) g = Mul(h, w) o = Floor(g) }>
        y = Add(last, all)"""
    others = """s = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) q = QuantizeLinear<axis=1>(s, w)
        d = DequantizeLinear<axis=1>(q, w) e = ai.onnx.ml.ArrayFeatureExtractor(d, picks)
        g = com.microsoft.FusedGemm<activation="Relu", transB=1>(e, m)
        y = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0], targets=1>(g)"""
    foreign = model_of("float[N,2] x", others, w=weights(2) ** 2, m=weights(2, 2), picks=[1, 0])
    foreign.opset_import.extend(
        onnx.helper.make_opsetid(k, 1) for k in ("ai.onnx.ml", "com.microsoft")
    )
    filters = {"w": weights(2, 2, 2, 2), "b": weights(2), "v": weights(2) ** 2}
    indices = {"zero": [0], "one": [1], "rest": [-1], "picks": [4, 0], "pads": [0, 1, 0, 0]}
    return [
        foreign,
        model_of("float[1,2] x", loop, w=weights(2), axis=2, go=True),
        model_of("float[N,2,4,4] x", images, scales=np.float32([1, 1, 2, 1]), **filters),
        model_of("float[N,2,3] x", shapes, twice=[1, 2], w=weights(2, 3), **indices),
        model_of("float[1,2,3] x", rows, w=weights(2, 2), low=-1.0, high=1.0, one=[1], axis=2),
        model_of("float[N,2,3] x", switches, w=weights(3), low=-1.0, size=[3], block=[2]),
    ]


def damaged(model, generator):
    """The file with a few bytes changed."""
    content = bytearray(model.SerializeToString())
    for _ in range(generator.randint(1, 3)):
        place = generator.randrange(len(content))
        flipped = content[place] ^ 1 << generator.randrange(8)
        content[place] = generator.choice([flipped, flipped, generator.randrange(256)])
    return bytes(content)


def edited(model, generator):
    """A well-formed file in which a few parts make no sense."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(generator.randint(1, 2)):
        generator.choice([_edit_node, _edit_attribute, _edit_tensor, _edit_header])(
            model, generator
        )
    return model.SerializeToString()


def _edit_node(model, generator):
    node = generator.choice(model.graph.node)
    names = ["", *(name for other in model.graph.node for name in other.input)]
    choice = generator.randrange(3)
    if choice == 0:
        node.domain, _, node.op_type = generator.choice(sorted(CONVERTERS)).rpartition("::")
        if generator.random() < 0.7:
            node.ClearField("attribute")
    elif choice == 1 and node.input:
        node.input[generator.randrange(len(node.input))] = generator.choice(names)
    else:
        node.input[:] = [*node.input, generator.choice(names)][: generator.randrange(6)]


def _edit_attribute(model, generator):
    attributes = [entry for node in model.graph.node for entry in node.attribute]
    attribute = generator.choice(attributes) if attributes else onnx.AttributeProto()
    if attribute.ints:
        attribute.ints[generator.randrange(len(attribute.ints))] = generator.choice(NUMBERS)
    elif attribute.type == attribute.FLOAT:
        attribute.f = generator.choice(REALS)
    else:
        attribute.i = generator.choice(NUMBERS)


def _edit_tensor(model, generator):
    tensor = generator.choice(model.graph.initializer)
    array = onnx.numpy_helper.to_array(tensor).copy()
    if array.size and generator.random() < 0.7:
        values = REALS if array.dtype.kind == "f" else NUMBERS
        array.flat[generator.randrange(array.size)] = generator.choice(values)
    else:
        array = generator.choice([array[None], array.ravel()[1:], np.ones(array.shape, np.int64)])
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _edit_header(model, generator):
    if generator.random() < 0.5:
        model.opset_import[0].version = generator.randint(5, 30)
    else:
        dims = model.graph.input[0].type.tensor_type.shape.dim
        generator.choice(dims).dim_value = generator.choice(NUMBERS)
