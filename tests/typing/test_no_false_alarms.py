"""Code that runs must pass."""

import pytest

from tests.support.static_checking import mistakes, module, run

POOL = """
def pool(x: Float[Ref, "c h w"]) -> Float[Ref, "c h//2 w//2"]:
    return nd.max_pool2d(x, 2)
def head(x: Ref) -> Ref:
    return x
small = b.param("small", (3, 4, 4))
"""

CASES = {
    "run_time_width": """
        def net(width: int) -> Float[Ref, "2"]:
            h = nd.linear(vector, b.param("w", (width, 4)))
            return nd.linear(h[: width - 1] * width, b.param("v", (2, width - 1)))
        net(5)""",
    "variable_width": """
        width = 3
        width += 1
        vector + b.param("w", (width,))""",
    "array_on_the_left": """
        weights = np.ones((3, 4), dtype=np.float64)
        hidden: Ref = weights @ vector
        b.build(y=weights[0] + vector, z=np.float64(2) * hidden, w=1 - weights[:, 0] * hidden)""",
    "reassigned_sizes": """
        def net(given: int) -> None:
            first = 3
            second = 3
            third = 3
            fourth = 3
            for first in [4]: ...
            (second := 4)
            def widen() -> None:
                nonlocal third
                third = 4
            widen()
            match 4:
                case fourth: ...
            if not given:
                given = 3
            sizes = [3]
            sizes[0] = 4
            nd.reshape(vector, first) + nd.reshape(vector, second) + nd.reshape(vector, third)
            nd.reshape(vector, fourth) + nd.reshape(vector, given) + nd.reshape(vector, sizes)
        net(4)""",
    "compared_sizes": """
        width = 5
        x = nd.linear(vector, b.param("w", (width, 4)))
        if width == 4:
            x = x + vector""",
    "closure_over_a_rebound_variable": """
        def net(x: Float[Ref, "4 6"]) -> Ref:
            def last() -> Ref:
                return x[23]
            x = nd.flatten(x)
            return last()
        net(matrix)""",
    "nonlocal_variable": """
        def net() -> Ref:
            x = matrix
            def step() -> None:
                nonlocal x
                x = nd.flatten(x)
            step()
            return x[23]
        net()""",
    "reassigned_attribute": """
        class History:
            def __init__(self) -> None:
                self.seen = vector
            def push(self) -> None:
                self.seen = nd.concat([self.seen, vector])
        history = History()
        history.push()
        history.seen[7]""",
    "alias_with_prose": """
        Described = Annotated[Ref, "the input"]
        def net(x: Described) -> Ref:
            return x[0, 0, 0]
        net(image)""",
    "loop_over_layers": """
        x = vector
        for i, (m, n) in enumerate([(4, 8), (8, 2)]):
            x = nd.relu(nd.linear(x, b.param(f"w{i}", (n, m))))
        x + b.param("c", (2,))""",
    "loop_that_shrinks": """
        def net(x: Float[Ref, "3 8 8"]) -> Float[Ref, "3 1 1"]:
            for _ in range(3):
                y = nd.max_pool2d(x, 2)
                x = y
            nd.reshape(y, (3,))
            return x
        net(image)""",
    "loop_with_a_first_round": """
        x = vector
        for i in range(3):
            if i == 0:
                x = nd.linear(x, b.param("first", (8, 4)))
            else:
                x = nd.linear(x, b.param(f"w{i}", (8, 8)))""",
    "loop_that_grows": """
        x = vector
        while x.shape[0] < 16:
            x = nd.concat([x, x])
        x + b.param("c", (16,))""",
    "conditional_pooling": """
        def net(x: Float[Ref, "3 8 8"], pooled: bool) -> Float[Ref, "3 4 4"]:
            if pooled:
                x = pool(x)
            y = pool(image) if pooled else image
            x + small, small + x, x + y, nd.reshape(x, (48,)), x.T @ small[0].T[:3], -x + small
            x += small
            return y
        net(image, True)""",
    "condition_on_a_shape": """
        def fit(x: Float[Ref, "n"], y: Float[Ref, "m"]) -> Ref:
            if x.shape == y.shape:
                return x + y
            return x + y if len(x) == len(y) else x
        fit(vector, vector)""",
    "asserted_equality": """
        def add(x: Float[Ref, "n"], y: Float[Ref, "m"]) -> Float[Ref, "m"]:
            assert x.shape[0] == y.shape[0]
            x + y
            return x
        add(vector, vector)""",
    "mixed_lists": """
        values = [image, vector]
        values[1] + vector
        grown = [image]
        grown.append(pool(image))
        grown[-1] + small
        for i, item in enumerate(grown):
            last = item
        last + small
        by_name = {"a": image}
        by_name["b"] = small
        by_name["b"] + small
        nd.concat([nd.flatten(value) for value in values]) + b.param("c", (196,))
        def takes(items: list[Ref]) -> None: ...
        takes(grown)
        takes(values)""",
    "skip_connections": """
        x, skips = image, []
        for _ in range(2):
            skips.append(x)
            x = pool(x)
        next(reversed(skips)) + small""",
    "numpy_weights": """
        w = np.ones((5, 4))
        nd.linear(vector, w, np.ones(5)) + b.param("c", (5,), value=np.ones(5))
        (vector @ w.T) + b.const(np.ones(5))
        nd.linear(vector, b.param("w", w.shape, w))""",
    "callbacks": """
        def apply(f: Callable[[Ref], Ref], x: Ref) -> Ref:
            return f(x)
        def typed(f: Callable[[Float[Ref, "3 8 8"]], Float[Ref, "3 4 4"]]) -> Ref:
            return f(image) + small
        T = TypeVar("T")
        def once(f: Callable[[T], T], x: T) -> T:
            return f(x)
        def mapped(x: Float[Ref, "c h w"]) -> Float[Ref, "c h//4 w//4"]:
            return next(map(pool, map(pool, [x])))
        apply(pool, image) + small, typed(pool), mapped(image)
        once(lambda x: pool(x), image) + small
        {"pool": pool, "head": head}["pool"](image) + small
        functools.reduce(lambda x, _: pool(x), range(1), image) + small""",
    "partial": """
        def conv(x: Float[Ref, "c h w"], k: Float[Ref, "o c 1 1"]) -> Float[Ref, "o h w"]:
            return nd.conv2d(x, k)
        functools.partial(conv, k=b.param("k", (5, 3, 1, 1)))(image) + b.param("c", (5, 8, 8))
        functools.partial(nd.max_pool2d, kernel_size=2)(image) + small""",
    "dataclass_fields": """
        @dataclass
        class Dense:
            w: Float[Ref, "o i"]
            def __call__(self, x: Float[Ref, "n"]) -> Float[Ref, "m"]:
                return nd.linear(x, self.w)
        def twice(x: Float[Ref, "o"], first: Dense, second: Dense) -> Float[Ref, "o"]:
            return second.w @ first(x)
        twice(vector, Dense(matrix.T), Dense(matrix))""",
    "generic_call": """
        class Pool:
            def __call__(self, x: Float[Ref, "c h w"]) -> Float[Ref, "c h//2 w//2"]:
                self.last = nd.relu(x)
                return pool(x)
            def again(self, x: Float[Ref, "h c w"]) -> Ref:
                return x + self.last
        layer = Pool()
        layer(layer(image)) + b.param("c", (3, 2, 2)), layer.again(small)""",
    "builder_subclass": """
        class Stacked(nd.Builder):
            def input(self, name: str, shape: Sequence[int]) -> Ref:
                return super().input(name, (2, *shape))
        Stacked().input("x", (3,))[1, 2]""",
    "other_annotated": """
        from typing import Annotated as Noted
        class Row(TypedDict):
            size: Annotated[Required[int], "a b"]
        def f(x: Annotated[Ref, "the input"], y: Noted[Ref, "any"], n: Annotated[int, "n"]) -> None:
            x + y
        def g(x: Float[np.ndarray[Any, Any], "n"], y: Annotated[Ref, 3, "a"]) -> None: ...
        f(image, image, 1)
        g(np.ones(2), image)""",
    "jaxtyping_notation": """
        def f(x: Float[Ref, "... r=8 _"], y: Float[Ref, "#c *#rest"], n: int) -> Float[Ref, "{n}"]:
            return nd.flatten(x + y)[:n]
        def g(x: Float[Ref, "*batch in"]) -> Float[Ref, "*batch"]:
            return nd.sum(x, -1)
        def scalar(x: Float[Ref, "..."]) -> Float[Ref, ""]:
            return nd.sum(x)
        f(image, image, 3), g(vector) + scalar(image)""",
    "assumed_to_fit": """
        def f(x: Float[Ref, "c h w"], k: Float[Ref, "o c 5 5"]) -> Float[Ref, "o h//2-2 w//2-2"]:
            return nd.max_pool2d(nd.conv2d(x, k), 2)
        def halves(x: Float[Ref, "n"]) -> Float[Ref, "n"]:
            return nd.flatten(nd.reshape(x, (2, -1)))
        f(image, b.param("k", (2, 3, 5, 5))), halves(vector)""",
    "rebound_attribute": """
        class State:
            def __init__(self) -> None:
                self.x = nd.relu(image)
                self.x = pool(self.x)
                self.x + small
        State()""",
    "untyped_step": """
        def net(x: Float[Ref, "3 8 8"], step: Any) -> Ref:
            x = step(x)
            return nd.add(x, small)
        net(image, pool)""",
    "optional_result": """
        def maybe(x: Float[Ref, "n"], keep: bool) -> Float[Ref, "n"] | None:
            return x if keep else None
        def pair(x: Float[Ref, "n"]) -> tuple[Float[Ref, "n"], list[Ref]]:
            return x, []
        maybe(vector, False), pair(vector)""",
    "layers": """
        steps = [Conv2d(3, 4, 1, name="a"), Conv2d(4, 5, 1, name="b")]
        x = image
        for step in steps:
            x = step(x)
        Sequential(pool, nd.flatten, Linear(48, int("2")))(image) + [1, 2]""",
}
SOURCES = {
    name: module(POOL) + module(body).partition("(4, 6))\n")[2] for name, body in CASES.items()
}


@pytest.mark.parametrize("name", SOURCES)
def test_code_that_runs_passes(name):
    run(SOURCES[name])
    assert mistakes(SOURCES[name]) == []
