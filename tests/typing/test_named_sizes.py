"""Mistakes that show from names alone, in code that nothing calls."""

import pytest

from tests.support.static_checking import mistakes, module

# Each mistake is on the line after the comment that gives its words.
CASES = {
    "second_layer_takes_the_first_width": """
        class Block(nd.Module):
            def __init__(self, cin: int, cout: int) -> None:
                super().__init__()
                self.conv1 = Conv2d(cin, cout, 3, padding=1)
                self.conv2 = Conv2d(cin, cout, 3, padding=1)
            def forward(self, x: Ref) -> Ref:
                # error: takes cin channels, but got cout
                return self.conv2(nd.relu(self.conv1(x)))""",
    "unknown_input": """
        def f(x: Ref) -> Ref:
            # error: takes 9 features, but got 8
            return Linear(9, 2)(nd.relu(Linear(3, 8)(x)))""",
    "unknown_step": """
        def f(x, act):
            # error: takes 9 features, but got 8
            return Sequential(Linear(3, 8), act, Linear(8,8), lambda v: v * 2, Linear(9, 2))(x)""",
    "sequential_only_made": """
        # error: takes 9 features
        net = Sequential(Linear(3, 8), nd.relu, Linear(9, 2))""",
    "sequential_returned": """
        def make(hidden: int, out: int) -> Sequential:
            # error: takes out features, but got hidden
            return Sequential(Linear(3, hidden), nd.relu, Linear(out, 2))""",
    "dataclass_fields": """
        @dataclass(frozen=True)
        class Cfg:
            width: int
            hidden: int
        def f(b: nd.Builder, cfg: Cfg) -> Ref:
            w = cfg.width * 2
            x = b.input("x", (w,))
            # error: but got 2*cfg.width
            return nd.linear(x, b.param("w", (3, 2 * cfg.hidden)))""",
    "fields_that_are_equal_today": """
        @dataclass(frozen=True)
        class Cfg:
            width: int = 8
            hidden: int = 8
        def f(b: nd.Builder, cfg: Cfg) -> Ref:
            # error: but got cfg.width
            return nd.linear(b.input("x", (cfg.width,)), b.param("w", (3, cfg.hidden)))""",
    "pydantic_fields": """
        import pydantic
        class Cfg(pydantic.BaseModel, frozen=True):
            width: int
            hidden: pydantic.PositiveInt
        class N:
            def __init__(self, cfg: Cfg) -> None:
                self.cfg = cfg
                self.a = Linear(3, cfg.width)
            def __call__(self, x: Ref) -> Ref:
                # error: but got cfg.width
                return Linear(self.cfg.hidden, 2)(self.a(x))""",
    "a_number_for_an_argument": """
        def f(x: Float[Ref, "4"], hidden: int) -> Ref:
            # error: takes 64 features
            return Linear(64, 2)(Linear(4, hidden)(x))""",
    "twice_the_width": """
        def f(x: Float[Ref, "4"], hidden: int) -> Ref:
            # error: takes 2*hidden features
            return Linear(2 * hidden, 2)(Linear(4, hidden)(x))""",
    "after_a_list_of_layers": """
        class N(nd.Module):
            def __init__(self, din: int, hidden: int, out: int, depth: int) -> None:
                self.first = Linear(din, hidden)
                self.layers = [Linear(hidden, hidden) for _ in range(depth)]
                self.head = Linear(din, out)
            def forward(self, x: Float[Ref, "din"]) -> Float[Ref, "out"]:
                x = self.first(x)
                for layer in self.layers:
                    x = nd.relu(layer(x))
                # error: takes din features, but got hidden
                return self.head(x)""",
    "within_a_list_of_layers": """
        class N(nd.Module):
            def __init__(self, din: int, hidden: int, depth: int) -> None:
                self.layers = [Linear(din, hidden) for _ in range(depth)]
            def forward(self, x: Float[Ref, "din"]) -> Ref:
                for layer in self.layers:
                    # error: takes din features, but got hidden
                    x = nd.relu(layer(x))
                return x""",
    "result_named_after_an_argument": """
        class N(nd.Module):
            def __init__(self, cin: int, cout: int) -> None:
                self.a = Linear(cin, cin)
            def forward(self, x: Float[Ref, "cin"]) -> Float[Ref, "cout"]:
                # error: cin is not cout
                return self.a(x)""",
    "input_named_after_an_argument": """
        class N(nd.Module):
            def __init__(self, cin: int, cout: int) -> None:
                self.a = Conv2d(cout, cout, 1)
            def forward(self, x: Float[Ref, "cin h w"]) -> Float[Ref, "cout h w"]:
                # error: takes cout channels
                return self.a(x)""",
    "annotated_array": """
        def f(x: Float[Ref, "n"], a: Float[np.ndarray, "m n"]) -> Ref:
            # error: inner sizes n and m
            return x @ a""",
    "annotated_loaded_array": """
        from numpy.typing import NDArray
        A: Float[NDArray[np.float64], "3 5"] = np.load("a.npy")
        # error: takes 5 features
        nd.linear(vector, A)""",
    "graph_built_in_view": """
        def make() -> nd.Graph:
            b = nd.Builder()
            return b.build(y=Linear(3, 8)(b.input("x", (3,))))
        def use(x: Float[Ref, "3"]) -> Ref:
            # error: sizes 8 and 4
            return make()(x) + vector""",
    "module_constant": """
        WIDTH = 16
        def f(x: Float[Ref, "4"]) -> Ref:
            h = WIDTH // 2
            # error: takes 16 features, but got 8
            return Linear(WIDTH, 2)(Linear(4, h)(x))""",
    "under_a_flag": """
        def f(x: Float[Ref, "3"], head: bool) -> Ref:
            x = Linear(3, 8)(x)
            if head:
                # error: takes 9 features
                x = Linear(9, 2)(x)
            return x""",
    "unpacked_shape": """
        def f(x: Float[Ref, "t d"]) -> Ref:
            # error: has 2 items
            n, t, d = x.shape
            return x""",
    "module_within_a_module": """
        class Block(nd.Module):
            def __init__(self, width: int) -> None:
                super().__init__()
                self.conv = nd.layers.Conv2d(width, width, 3, padding=1)
            def forward(self, x: Float[Ref, "width h w"]) -> Float[Ref, "width h w"]:
                # error: but got stem (called from line
                return nd.relu(x + self.conv(x))
        class Net(nd.Module):
            def __init__(self, width: int, stem: int) -> None:
                self.stem = Conv2d(3, stem, 1)
                self.block = Block(width)
            def forward(self, x: Float[Ref, "c h w"]) -> Ref:
                return self.block(self.stem(x))""",
    "embedded_positions": """
        class Net(nd.Module):
            def __init__(self, steps: int, width: int) -> None:
                self.positions = nd.layers.Embedding(steps, width + 1)
                self.first = Linear(3, width)
            def forward(self, x: Float[Ref, "t 3"]) -> Ref:
                # error: sizes width and width+1
                return self.first(x) + self.positions(np.arange(len(x)))""",
    "torch_values": """
        import torch
        class Net(nd.Module):
            def __init__(self, width: int) -> None:
                self.weight = nd.Parameter(0.1 * torch.randn(width, 2 * width))
            def forward(self, x: Float[Ref, "width"]) -> Ref:
                # error: takes 2*width features
                return nd.linear(x, self.weight)""",
}


@pytest.mark.parametrize("name", CASES)
def test_the_mistake_is_reported_once_on_its_line(name):
    source = module(CASES[name])
    [(line, message)] = mistakes(source)
    assert source.splitlines()[line - 2].split("# error: ")[1] in message
