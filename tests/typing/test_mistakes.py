"""Each mistake beside its corrected twin, written as `<<wrong|right>>`.

Running the code is the reference: mypy must name the line and the words that the builder does.
"""

import re

import pytest

import ncet_dsl as nd
from tests.support.static_checking import mistakes, module, run

BUILDER_FINDS = {
    "input_width": 'nd.linear(vector, b.param("w", (5, <<3|4>>)))',
    "hidden_width": """
        h = nd.relu(nd.linear(vector, b.param("w", (5, 4))))
        nd.linear(h, b.param("v", (2, <<6|5>>)))""",
    "transposed_weight": 'nd.linear(vector, b.param("w", <<(4, 5)|(5, 4)>>))',
    "bias_length": 'nd.linear(vector, b.param("w", (5, 4)), bias=b.param("c", (<<4|5>>,)))',
    "forgotten_flatten": 'nd.linear(<<image|nd.flatten(image)>>, b.param("w", (10, 192)))',
    "flattened_size": 'nd.linear(nd.flatten(image), b.param("w", (10, 3 * 8 * <<7|8>>)))',
    "channels": 'nd.conv2d(image, b.param("k", (4, <<1|3>>, 3, 3)))',
    "channels_last": """
        x = b.input("x", <<(8, 8, 3)|(3, 8, 8)>>)
        nd.conv2d(x, b.param("k", (4, 3, 3, 3)))""",
    "no_channel_axis": 'nd.conv2d(b.input("x", (<<|1, >>8, 8)), b.param("k", (4, 1, 3, 3)))',
    "large_kernel": 'nd.conv2d(image, b.param("k", (4, 3, <<9, 9|8, 8>>)))',
    "one_pool_too_many": """
        x = nd.max_pool2d(nd.max_pool2d(nd.max_pool2d(image, 2), 2), 2)
        <<nd.max_pool2d(x, 2)|nd.relu(x)>>""",
    "residual_unpadded": 'image + nd.conv2d(image, b.param("k", (3, 3, 3, 3))<<|, padding=1>>)',
    "residual_strided": """
        k = b.param("k", (3, 3, 3, 3))
        image + nd.conv2d(image, k, stride=<<2|1>>, padding=1)""",
    "channel_bias": 'image + b.param("c", <<(3,)|(3, 1, 1)>>)',
    "matmul": "matrix @ matrix<<|.T>>",
    "reshape_count": "nd.reshape(matrix, (3, <<7|8>>))",
    "reshape_free_size": "nd.reshape(matrix, (<<5|8>>, -1))",
    "concat_wrong_axis": "nd.concat([matrix, matrix[:2]], dim=<<1|0>>)",
    "concat_missing_axis": "nd.concat((vector, vector), dim=<<1|0>>)",
    "slice_off_by_one": "vector[1:] - vector[:<<-2|-1>>]",
    "index": "matrix[0, <<6|5>>]",
    "negative_index": "vector[<<-5|-4>>]",
    "in_place": "vector += matrix<<[0]|[:, 0]>>",
    "unary": "abs(-vector) + matrix<<|.T>>",
    "final_constants": """
        WIDTH: Final = 2 * 2
        SHAPE: Final = (5, WIDTH + <<1|0>>)
        nd.linear(vector, b.param("w", SHAPE))""",
    "sizes_of_a_ref": 'nd.linear(matrix, b.param("w", (2, matrix.shape[<<0|1>>])))',
    "split": """
        head, tail = nd.split(matrix, [2, 4], dim=1)
        head @ <<tail|head.T>>""",
    "partly_unknown": 'nd.linear(vector, b.param("w", (int("5"), <<3|4>>)))',
    "given_value": 'nd.linear(vector, b.param("w", (5, <<3|4>>), value=np.ones((5, <<3|4>>))))',
    "named_value": 'nd.relu(vector).named("h") + matrix<<|.T>>',
    "constant": "vector * b.const([1.0, 2.0, 3.0<<|, 4.0>>])",
    "builder_subclass": """
        class Mine(nd.Builder): ...
        Mine().input("x", (<<3|4>>,)) + [1, 2, 3, 4]""",
    "attribute": """
        class Model:
            def __init__(self) -> None:
                self.weight = b.param("w", (5, <<3|4>>))
        nd.linear(vector, Model().weight)""",
    "through_a_function": """
        def pool(x: Float[Ref, "c h w"]) -> Float[Ref, "c*(h//2)*(w//2)"]:
            return nd.flatten(nd.max_pool2d(x, 2))
        nd.linear(pool(image), b.param("w", (10, <<192|48>>)))""",
    "through_an_alias": """
        Image: TypeAlias = "Float[Ref, '3 8 8']"
        def source() -> Image:
            return image
        source() + b.param("c", (<<3|8>>,))""",
    "rebound_argument": """
        def net(x: Float[Ref, "3 8 8"]) -> Ref:
            x = nd.max_pool2d(x, 2)
            x = nd.flatten(x)
            return nd.linear(x, b.param("w", (10, <<192|48>>)))
        net(image)""",
    "layers": """
        net = Sequential(Conv2d(3, 4, 3), BatchNorm(4), nd.relu, nd.flatten, Linear(<<256|144>>, 2))
        net(image)""",
    "powers": 'nd.flatten(image) @ b.param("w", (3 * <<7|8>> ** 2,))',
    "product": """
        import math
        nd.flatten(image) @ b.param("w", (math.prod(image.shape<<[1:]|>>),))""",
    "power_of_a_ref": "vector**2 + matrix<<|.T>>",
    "local_variables": """
        def net(x: Float[Ref, "3 8 8"]) -> Ref:
            hidden: Final = (2, 4)
            c, *_, w = x.shape
            size = c * w
            return nd.reshape(x, (size<< + 1|>>, *hidden))
        net(image)""",
    "named_list": """
        parts = [matrix, matrix[:2]]
        nd.concat(parts, dim=<<1|0>>)""",
    "numpy_statistics": "nd.batch_norm(image, np.zeros(3), np.ones(3)) @ <<vector|image>>",
    "unquoted_alias": """
        Image = Float[Ref, "3 8 8"]
        def net(x: Image) -> Ref:
            return x + b.param("c", (<<3|8>>,))
        net(image)""",
    "residual_layer": "Residual(MLP((4, 8, <<5|4>>)))(vector)",
}

BLOCK = """
@nd.typed
def block(x: Float[Ref, "c h w"], k: Float[Ref, "c c 3 3"]) -> Float[Ref, "c h w"]:
    return nd.relu(x + nd.conv2d(x, k, padding=1))
"""

# The line that mypy must name is the one that says what it must report.
ANNOTATIONS_FIND = {
    "argument_rank": BLOCK + 'block(<<matrix|image>>, b.param("k", (3, 3, 3, 3)))  # rank is 2',
    "argument_size": BLOCK + 'block(image, k=b.param("k", (3, 3, 3, <<5|3>>)))  # 5 is not 3',
    "name_bound_twice": BLOCK + 'block(image, b.param("k", (<<4|3>>, 3, 3, 3)))  # c is 3 here',
    "returned": """
        @nd.typed
        def head(x: Float[Ref, "4"]) -> Float[Ref, "<<3|2>>"]:
            return x[:2]  # the returned value has shape (2,)
        head(vector)""",
    "returned_unchanged": """
        @nd.typed
        def same(x: Float[Ref, "n m"]) -> Float[Ref, "<<m n|n m>>"]:
            return x  # n is not m
        same(matrix)""",
    "returned_alias": """
        Matrix = Float[Ref, "n m"]
        @nd.typed
        def same(x: Matrix) -> Matrix:
            return x<<.T|>>  # m is not n
        same(matrix)""",
    "returned_pair": """
        @nd.typed
        def both(x: Float[Ref, "n m"]) -> tuple[Float[Ref, "n"], Float[Ref, "m"]]:
            return nd.sum(x, 1), nd.sum(x, <<1|0>>)  # n is not m
        both(matrix)""",
    "hidden_transpose": """
        def gram(x: Float[Ref, "n m"], y: Float[Ref, "n m"]) -> Ref:
            return x @ y<<|.T>>  # the inner sizes m and n differ
        gram(matrix, matrix)""",
    "right_for_one_size": """
        def shifted(x: Float[Ref, "<<n|3>>"]) -> Ref:
            return x + [1, 2, 3]  # do not broadcast
        shifted(<<vector|vector[1:]>>)""",
    "arithmetic": """
        @nd.typed
        def steps(x: Float[Ref, "n"]) -> Float[Ref, "<<n|n-1>>"]:
            return x[1:] - x[:-1]  # n-1 is not n
        steps(vector)""",
    "batch": """
        def dense(x: Float[Ref, "*batch i"], w: Float[Ref, "o i"]) -> Float[Ref, "*batch o"]:
            return nd.linear(x, w<<.T|>>)  # linear of (*batch, i) and (i, o)
        dense(matrix, b.param("w", (2, 6)))""",
    "batch_bound_twice": """
        @nd.typed
        def join(x: Float[Ref, "*batch i"], y: Float[Ref, "*batch j"]) -> Float[Ref, "*batch i+j"]:
            return nd.concat([x, y], dim=-1)
        join(matrix, <<matrix.T|matrix>>)  # *batch is (4,) here""",
    "method": """
        class Net:
            @nd.typed
            def __call__(self, x: Float[Ref, "4"]) -> Ref:
                return x
        Net()(<<matrix|vector>>)  # rank is 2""",
    "nested_function": """
        def outer() -> None:
            @nd.typed
            def inner(x: Float[Ref, "4"] | None) -> None: ...
            inner(vector<<[1:]|>>)  # 3 is not 4
        outer()""",
    "dataclass": """
        @nd.typed
        @dataclass
        class Dense:
            w: Float[Ref, "o i"]
            c: Float[Ref, "o"]
        Dense(matrix<<.T|>>, vector)  # o is 6 here""",
}

ASSIGNED = 'y: Float[Ref, "<<4|24>>"] = nd.flatten(matrix)'


def rebound(body):
    """The same code, after each input has had another shape under the same name."""
    start = """
image = nd.flatten(image)
image = nd.reshape(image, (3, 8, 8))
vector = nd.unsqueeze(vector, 0)
vector = vector[0]
matrix = matrix.T
matrix = matrix.T
"""
    return module(start) + module(body).removeprefix(module("").rstrip("\n"))


def twin(source, side):
    return re.sub(r"<<(.*?)\|(.*?)>>", rf"\{side}", source)


# Within a function, a global that is rebound has any of its shapes.
SOURCES = {name: module(body) for name, body in (BUILDER_FINDS | ANNOTATIONS_FIND).items()}
SOURCES |= {
    f"{name}_rebound": rebound(body)
    for name, body in (BUILDER_FINDS | ANNOTATIONS_FIND).items()
    if name != "nested_function"
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_mistake_is_reported_on_its_line(name):
    source = twin(SOURCES[name], 1)
    with pytest.raises(nd.ShapeError) as raised:
        run(source)
    [(line, message)] = mistakes(source)
    if name.removesuffix("_rebound") in ANNOTATIONS_FIND:
        assert source.splitlines()[line - 1].split("  # ")[1] in message
    else:
        words, place = str(raised.value).split("\n  at ")
        assert place == f"case:{line}"
        if not name.startswith("partly_unknown"):
            assert message == words


@pytest.mark.parametrize("name", SOURCES)
def test_the_corrected_twin_passes(name):
    run(twin(SOURCES[name], 2))
    assert mistakes(twin(SOURCES[name], 2)) == []


def test_an_annotated_assignment_is_checked():
    [(_, message)] = mistakes(twin(module(ASSIGNED), 1))
    assert "the assigned value has shape (24,)" in message
    assert mistakes(twin(module(ASSIGNED), 2)) == []
