"""Every operator has a static rule, and it agrees with the builder."""

import inspect
import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.dsl.methods import TensorMethods
from ncet_dsl.ir.operator import OPERATORS, Leaf
from ncet_dsl.mypy_plugin.symbolic.patterns import Bindings
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, named, substitute
from tests.support.static_checking import findings, module

SIZES = {"c": 4, "h": 12, "w": 9, "d": 6, "o": 5}


class X(str):
    """An input of this shape."""


class P(str):
    """A parameter of this shape."""


IMAGE = X("c h w")
SPATIAL = {1: "h", 2: "h w", 3: "d h w"}
ELEMENTWISE = """
    abs cos dropout elu erf exp gelu hardsigmoid hardtanh identity leaky_relu log neg reciprocal
    relu sign floor ceil round
    relu6 safe_log sigmoid silu sin softplus sqrt square tanh
    celu hardswish logsigmoid mish normalize rsqrt selu softsign
"""
CALLS = {
    **{name: [IMAGE] for name in ELEMENTWISE.split()},
    **{name: [IMAGE, P("h 1")] for name in ("add", "sub", "mul", "div", "maximum", "minimum")},
    **{name: [IMAGE, 1] for name in ("sum", "mean", "amax", "amin", "softmax", "log_softmax")},
    **{
        f"{kind}{rank}d": [X(f"c {image}"), *rest]
        for rank, image in SPATIAL.items()
        for kind, rest in {
            "conv": [P("o c" + " 3" * rank), P("o"), 2, 1],
            "conv_transpose": [P("c o" + " 3" * rank), P("o"), 2, 1],
            "max_pool": [3, 2, 1],
            "avg_pool": [2, 2, 0, True],
            "adaptive_max_pool": [2],
            "adaptive_avg_pool": [2],
        }.items()
    },
    "conv": [IMAGE, P("o c 3 3"), None, 1, "same"],
    "conv_transpose": [IMAGE, P("c o 2 2")],
    **{
        f"{way}{kind}_pool": [IMAGE, (2, 3)] for way in ("", "adaptive_") for kind in ("max", "avg")
    },
    **{name: [IMAGE, 1] for name in ("cumsum", "logsumexp", "max", "min", "std", "var", "glu")},
    "cat": [[IMAGE, X("o h w")]],
    "einsum": ["...hw,wo->o...h", IMAGE, P("w o")],
    "gather": [X("c h"), 1, [[0, 1]]],
    "group_norm": [IMAGE, 2, P("c"), P("c")],
    "index_add": [IMAGE, 1, [0, 0, 2], X("c 3 w")],
    "interpolate": [IMAGE, None, 1.5, "bilinear"],
    "masked_fill": [IMAGE, [[True]], 0.0],
    "movedim": [IMAGE, 0, -1],
    "norm": [IMAGE, 3, (0, 2), True],
    "repeat_interleave": [IMAGE, 2, 1],
    "rms_norm": [X("h 8"), 8, P("8")],
    "roll": [IMAGE, (1, 2), (0, 1)],
    "scatter_add": [X("c h"), 1, [[0, 0]], X("o w")],
    "tile": [IMAGE, (2, 1, 3, 1)],
    "unbind": [X("h 3"), 1],
    "unflatten": [IMAGE, 1, (2, -1)],
    "batch_norm": [IMAGE, P("c"), P("c")],
    "chunk": [X("6 h"), 3],
    "clamp": [IMAGE, P("w"), P("h 1")],
    "concat": [[IMAGE, X("o h w")]],
    "expand": [X("h 1"), (3, -1, 7)],
    "flatten": [IMAGE, 1],
    "flip": [IMAGE, (1,)],
    "grad": [X("1"), IMAGE],
    "jacobian": [X("o"), IMAGE],
    "jvp": [X("o"), IMAGE, IMAGE],
    "index_select": [IMAGE, 1, [0, 2]],
    "layer_norm": [X("h 8"), (8,), P("8"), P("8")],
    "linear": [IMAGE, P("o w"), P("o")],
    "matmul": [IMAGE, P("w o")],
    "multi_head_attention": [X("h c"), X("w c"), X("w c"), 2, P("3*c c"), P("3*c"), P("c c")],
    "pow": [IMAGE, 3],
    "pad": [IMAGE, (1, 2, -1, 3)],
    "permute": [IMAGE, (2, 0, 1)],
    "piecewise_linear": [IMAGE, [0, 1], [0, 2]],
    "prelu": [IMAGE, P("c")],
    "reshape": [IMAGE, (2, -1)],
    "scaled_dot_product_attention": [X("h d"), X("w d"), X("w o")],
    "split": [X("h 6"), [2, 4], 1],
    "squeeze": [X("c 1 w"), 1],
    "stack": [[IMAGE, IMAGE], 1],
    "take": [IMAGE, [[0, 1]]],
    "transpose": [IMAGE, 0, 2],
    "unsqueeze": [IMAGE, 1],
    "where": [[[[True]]], IMAGE, 0.0],
}


def operator_functions():
    stub = Path(nd.__file__).with_suffix(".pyi").read_text()
    return sorted(re.findall(r"from \.dsl\.functions\.\w+ import (\w+)", stub))


def converted(arguments, convert):
    return [
        convert(a) if isinstance(a, X | P) else converted(a, convert) if type(a) is list else a
        for a in arguments
    ]


def built(name):
    """The shapes and the operators that the builder gives for the sample call."""
    b, names = nd.Builder(), map(str, itertools.count())

    def declare(pattern):
        declaration = b.input if isinstance(pattern, X) else b.param
        return declaration(f"v{next(names)}", Bindings(dict(SIZES)).shape(pattern))

    result = getattr(nd, name)(*converted(CALLS[name], declare))
    shapes = [ref.shape for ref in (result if isinstance(result, tuple) else [result])]
    return shapes, {node.operator.kind for node in b.nodes}


class Code(str):
    __repr__ = str.__str__


def revealed(expression, patterns, has_names):
    """The shapes of the parts of an expression in `v0`, `v1` and so on, at `SIZES`."""
    shapes = [Bindings(SIZES).shape(pattern) for pattern in patterns]
    texts = patterns if has_names else [" ".join(map(str, shape)) for shape in shapes]
    parameters = [f'v{position}: Float[Ref, "{text}"]' for position, text in enumerate(texts)]
    # The names come first, so that `3*c` can use them.
    source = f"""
def f(names: Float[Ref, "{" ".join(SIZES)}"], {", ".join(parameters)}) -> None:
    {", ".join(SIZES)} = {"names.shape" if has_names else [*SIZES.values()]}
    result = {expression}
    parts = list(result) if isinstance(result, tuple) else [result]
    reveal_type(parts[0])
    reveal_type(parts[-1])
"""
    found = findings(module(source))
    assert not found.mistakes and not found.unknowns
    return [Bindings(SIZES).shape(text) for text in found.revealed.values()]


@pytest.mark.parametrize("name", operator_functions())
@pytest.mark.parametrize("has_names", [False, True], ids=["ints", "names"])
def test_the_static_shape_is_the_builders(name, has_names):
    assert name in CALLS, "add a sample call for the new function"
    patterns = []

    def variable(pattern):
        patterns.append(pattern)
        return Code(f"v{len(patterns) - 1}")

    call = f"nd.{name}(*{converted(CALLS[name], variable)})"
    shapes = built(name)[0]
    assert revealed(call, patterns, has_names) == [shapes[0], shapes[-1]]


def agrees_with_the_builder(expression, patterns, has_names):
    b = nd.Builder()
    shapes = [Bindings(SIZES).shape(pattern) for pattern in patterns]
    inputs = {f"v{n}": b.input(f"v{n}", shape) for n, shape in enumerate(shapes)}
    result = eval(expression, {"nd": nd, "np": np} | SIZES | inputs)
    parts = result if isinstance(result, tuple) else [result]
    return revealed(expression, patterns, has_names) == [parts[0].shape, parts[-1].shape]


# A value for each argument that some layer requires, in terms of `SIZES`.
SETTINGS = {
    **dict.fromkeys(("in_channels", "num_features", "num_channels"), "c"),
    **dict.fromkeys(("out_channels", "out_features", "hidden_size"), "o"),
    **dict.fromkeys(("input_size", "in_features", "normalized_shape", "embed_dim", "d_model"), "d"),
    **dict.fromkeys(("kernel_size", "output_size", "num_groups", "num_heads", "nhead"), "2"),
    "body": "nd.layers.Linear(d, d)",
    "dim": "0",
    "encoder_layer": "nd.layers.TransformerEncoderLayer(d, 2, o)",
    "num_layers": "2",
    "sizes": "[d, 3, o]",
    "steps": "nd.layers.Linear(d, o)",
    "unflattened_size": "(2, -1)",
}
LAYER_CALLS = {
    "LSTM": "(v0)[1]",
    "MultiheadAttention": "(v0, v0, v0)",
}


@pytest.mark.parametrize("name", sorted(set(nd.layers.__all__) - {"Embedding", "Layer"}))
@pytest.mark.parametrize("has_names", [False, True], ids=["ints", "names"])
def test_each_layer_is_followed(name, has_names):
    parameters = inspect.signature(getattr(nd.layers, name)).parameters.values()
    settings = ", ".join(SETTINGS[p.name] for p in parameters if p.default is p.empty)
    settings = "scale_factor=2" if name == "Upsample" else settings
    pattern = {"2d": "c h w", "3d": "c d h w", "ll": "d"}.get(name[-2:], "c d")
    call = f"nd.layers.{name}({settings}){LAYER_CALLS.get(name, '(v0)')}"
    assert agrees_with_the_builder(call, [pattern], has_names)


METHOD_ARGUMENTS = {
    **dict.fromkeys(("cumsum", "flip", "logsumexp", "roll", "max", "min"), "(1)"),
    **dict.fromkeys(("squeeze", "unsqueeze"), "(1)"),
    **dict.fromkeys(("expand_as", "view_as"), "(v0)"),
    **dict.fromkeys(("movedim", "transpose"), "(0, 1)"),
    **dict.fromkeys(("reshape", "view"), "(3, -1)"),
    **dict.fromkeys(("T", "mT"), ""),
    "chunk": "(3, 1)",
    "clamp": "(0, 1)",
    "expand": "(2, -1, -1)",
    "gather": "(1, [[0, 1]])",
    "index_add": "(1, [0, 0], v0[:, :2])",
    "index_select": "(1, [0, 2])",
    "masked_fill": "(np.ones(6, dtype=bool), 0.0)",
    "matmul": "(v0.T)",
    "permute": "(1, 0)",
    "pow": "(2)",
    "repeat": "(2, 3)",
    "repeat_interleave": "(2, 0)",
    "scatter_add": "(1, [[0, 0]], v0)",
    "split": "(2, 1)",
    "unbind": "(1)",
    "unflatten": "(1, (2, 3))",
}
METHODS = {name for name in vars(TensorMethods) if not name.startswith("_")} | {"T"}


@pytest.mark.parametrize("name", sorted(METHODS))
def test_each_method_is_followed(name):
    call = f"v0.{name}{METHOD_ARGUMENTS.get(name, '()')}"
    if name in ("dim", "numel", "size"):
        call = f"nd.expand(v0.sum(), {call} if {name == 'size'} else ({call},))"
    assert agrees_with_the_builder(call, ["c 6"], has_names=True)


def test_the_sample_calls_reach_every_operator():
    reached = set().union(*(built(name)[1] for name in operator_functions()))
    ours = {
        kind
        for kind, operator in OPERATORS.items()
        if operator.__module__.startswith("ncet_dsl.") and not issubclass(operator, Leaf)
    }
    assert ours - reached == {"compare", "choose", "kink_slope", "derivative"}


@pytest.mark.parametrize("code", ["v0 > v1", "(v0 > 0) & (v1 < 1)", "nd.where(v1 > 0, v0, 0.0)"])
def test_comparisons_and_choices_have_static_shapes(code):
    assert revealed(code, ["c 3", "3"], has_names=True)[0] == (SIZES["c"], 3)


def expression(generator, depth):
    if depth == 0:
        return generator.choice(["a", "b", "1", "2", "3", "6"])
    left, sign = expression(generator, depth - 1), generator.choice(["+", "-", "*", "//"])
    right = generator.choice(["a", "2", "3", "(a+b)", "(2*b)"])
    return f"({left}{sign}{right if sign == '//' else expression(generator, depth - 1)})"


def test_symbolic_sizes_compute_like_integers():
    generator = random.Random(0)
    for _ in range(500):
        text = expression(generator, 3)
        size = eval(text, {"a": named("a"), "b": named("b")})
        values = {"a": generator.randint(1, 30), "b": generator.randint(1, 30)}
        assert substitute(size, values.get) == eval(text, dict(values)), text
        assert Bindings(values).shape(repr(size)) == (eval(text, dict(values)),), text


@pytest.mark.parametrize("size", [UNKNOWN, named("n")])
def test_a_symbolic_size_never_guesses(size):
    for question in (bool, int, range, lambda n: n == 1, lambda n: n != 1, lambda n: n < 1):
        with pytest.raises(TypeError):
            question(size)
