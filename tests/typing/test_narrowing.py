"""Code that is right for some of its sizes. It narrows what a function accepts, and passes."""

import pytest

from tests.support.static_checking import mistakes, module

CASES = {
    "optional_residual": """
        def f(x: Float[Ref, "cin h w"], cin: int, cout: int, stride: int, residual: bool):
            y = Conv2d(cin, cout, 3, stride=stride, padding=1)(x)
            if residual:
                y = y + x
            return y""",
    "optional_residual_of_numbers": """
        def f(x: Float[Ref, "4"], residual: bool = False) -> Ref:
            y = Linear(4, 8)(x)
            if residual:
                y = y + x
            return y""",
    "half_the_kernel": """
        def f(x: Float[Ref, "c h w"], k: int, d: int) -> Float[Ref, "c h w"]:
            c = x.shape[0]
            x = x + Conv2d(c, c, k, padding=d * (k - 1) // 2, dilation=d)(x)
            return x + Conv2d(c, c, k, padding=k // 2)(x)""",
    "a_name_meets_a_number": """
        def f(x: Float[Ref, "c h w"]) -> Float[Ref, "10"]:
            x = nd.max_pool2d(Conv2d(3, 8, 3, padding=1)(x), 4)
            return Linear(8 * 7 * 7, 10)(nd.flatten(x))""",
    "shortcuts": """
        class B(nd.Module):
            expansion = 4
            def __init__(self, cin: int, planes: int, stride: int = 1) -> None:
                self.c = Conv2d(cin, planes * self.expansion, 3, stride, 1)
                self.short = nd.layers.Identity()
                if stride != 1 or cin != planes * self.expansion:
                    self.short = Conv2d(cin, planes * self.expansion, 1, stride)
            def forward(self, x: Float[Ref, "cin h w"]) -> Ref:
                return self.c(x) + self.short(x)
        class C(nd.Module):
            def __init__(self, cin: int, cout: int, down: Sequential | None = None) -> None:
                self.c = Conv2d(cin, cout, 3, 1, 1)
                self.downsample = down
            def forward(self, x: Float[Ref, "cin h w"]) -> Ref:
                identity = x
                out = self.c(x)
                if self.downsample is not None:
                    identity = self.downsample(x)
                out += identity
                return out""",
    "heads": """
        class A(nd.Module):
            def __init__(self, dim: int, heads: int, dim_head: int) -> None:
                assert dim % heads == 0
                self.h, self.k = heads, dim // heads
                self.q = Linear(dim, heads * dim_head)
                self.o = Linear(dim, dim)
            def forward(self, x: Float[Ref, "t dim"]) -> Float[Ref, "t dim"]:
                t = x.shape[0]
                q = self.q(x).view(t, self.h, -1).transpose(0, 1)
                k = x.view(t, self.h, self.k).transpose(0, 1)
                y = (q @ k.mT * self.k ** -0.5).softmax(-1) @ k
                return self.o(y.transpose(0, 1).reshape(t, -1))""",
    "checked_equality": """
        class R:
            def __init__(self, cin: int, cout: int) -> None:
                if cin != cout:
                    raise ValueError
                self.a = Linear(cin, cout)
            def __call__(self, x: Ref) -> Ref:
                return self.a(self.a(x)) + x""",
    "loops_of_unknown_length": """
        def mlp(x: Float[Ref, "n"], sizes: Sequence[int], out: int) -> Float[Ref, "out"]:
            for i, (m, n) in enumerate(zip(sizes, sizes[1:])):
                x = Linear(m, n, name=f"l{i}")(x)
                if i < len(sizes) - 2:
                    x = nd.relu(x)
            return Linear(sizes[-1], out)(x)
        def sh(b: nd.Builder, shape: tuple[int, ...]) -> Ref:
            return b.input("x", shape)[0, 0, 0, 0, 0]
        def first(x: Float[Ref, "din"], din: int, hidden: int, depth: int) -> Ref:
            for i in range(depth):
                x = Linear(din if i == 0 else hidden, hidden)(x)
            return Linear(hidden, 1)(x)
        def dense(x: Float[Ref, "cin h w"], cin: int, growth: int, n: int) -> Ref:
            for i in range(n):
                x = nd.concat([x, Conv2d(cin + i * growth, growth, 1)(x)])
            return Conv2d(cin + n * growth, 1, 1)(x)
        def rnn(xs: Float[Ref, "t d"], steps: int) -> Float[Ref, "t d"]:
            return nd.stack([xs[i] for i in range(steps)])
        def rnn2(xs: Float[Ref, "t d"]) -> Float[Ref, "t d"]:
            out = [x for x in xs]
            y = nd.stack([x for x in xs[1:]])
            return nd.concat([xs[:1], y]) + nd.stack(out)
        def pool(x: Float[Ref, "3 32 32"], n: int) -> Ref:
            for _ in range(n):
                x = nd.max_pool2d(x, 2)
            x = nd.flatten(x)
            return Linear(3 * (32 // 2**n) ** 2, 1)(x) + Linear(48, 1)(x)""",
    "options": """
        from typing import Literal
        def f(x: Float[Ref, "t d"], d: int, mode: Literal["mean", "flat"], kind: str, t: int):
            x = nd.mean(x, 0) if mode == "mean" else nd.flatten(x)
            y = Linear(d if mode == "mean" else t * d, 1)(x)
            if kind == "a":
                y = nd.concat([y, y])
            w = 2 if kind == "a" else 1
            return Linear(w, 1)(y)
        def g(x: Float[Ref, "d"], d: int, bidirectional: bool = False, extra: int = 0) -> Ref:
            y = nd.concat([x, x]) if bidirectional else x
            return Linear(d * (1 + bidirectional) + extra, 1)(y)""",
    "derivatives_and_extremes": """
        def res(b: nd.Builder, hidden: int) -> Float[Ref, ""]:
            x = b.input("x", (2,))
            u = MLP([2, hidden, 1], nd.tanh)(x)
            du = nd.grad(u, x)
            v, _ = du.max(0)
            v = v + du.max(0)[0] + du.max(0).values
            return nd.grad(du[0], x)[0] + nd.jacobian(du, x)[1, 1] + v""",
    "a_use_shows_what_is_meant": """
        def block(x: Float[Ref, "cin"], cin: int, cout: int) -> Ref:
            return x + Linear(cin, cout)(x)
        block(vector, 4, 4)""",
    "a_default_needs_it": """
        def block(x: Float[Ref, "cin"], cin: int, cout: int, skip: str = "add") -> Ref:
            y = Linear(cin, cout)(x)
            return y + x if skip == "add" else y""",
    "two_objects": """
        @dataclass
        class Part:
            width: int
        def join(x: Float[Ref, "3"], first: Part, second: Part) -> Ref:
            return Linear(second.width, 1)(Linear(3, first.width)(x))""",
    "stacked_steps": """
        def steps(b: nd.Builder, count: int) -> Ref:
            x = b.input("x", (count, 3))
            return nd.stack([x[i] for i in range(count)]) + x""",
}


@pytest.mark.parametrize("name", CASES)
def test_it_passes(name):
    assert mistakes(module(CASES[name])) == []


def test_a_call_outside_the_narrowed_sizes_is_a_mistake():
    source = module(CASES["half_the_kernel"]) + "f(image, 3, 1)\nf(image, 4, 1)\n"
    [(_, message)] = mistakes(source)
    assert "do not broadcast" in message
    assert message.endswith(f"(called from line {len(source.splitlines())})")


def test_a_narrowed_size_stays_narrowed():
    source = 'def f(x: Float[Ref, "n"]) -> Ref:\n    return Linear(3, 1)(x) + Linear(4, 1)(x)'
    [(_, message)] = mistakes(module(source))
    assert message.endswith("takes 4 features, but got n (earlier code needs n to be 3)")
