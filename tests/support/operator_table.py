"""Writes docs/reference/operators.md from `check_support`.

Run `python -m tests.support.operator_table` after adding an operator.
"""

from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import ncet_dsl as nd
from ncet_dsl.api.support import primitives_of
from ncet_dsl.dsl.functions.steps import kink_slope
from ncet_dsl.ops.smooth import Derivative

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "operators.md"
SHAPE = (2, 4, 4)
_MATRIX = np.linspace(-1.1, 2, 16).reshape(4, 4)
_KERNEL = np.cos(np.arange(16.0)).reshape(2, 2, 2, 2)
_PAIR = np.array([0.5, -2.0])
_UNARY = (
    "identity neg sum mean relu leaky_relu abs hardsigmoid sigmoid tanh erf exp softplus square "
    "gelu silu elu sin cos softmax log_softmax flatten sign floor ceil round"
)


def _positive(x):
    return nd.abs(x) + 0.5


def _call(name, *arguments, of=lambda x: x):
    return lambda x: getattr(nd, name)(of(x), *arguments)


SPECIMENS = {
    **{f"`{name}`": _call(name) for name in _UNARY.split()},
    **{f"`{name}`": _call(name, of=_positive) for name in ("log", "sqrt", "reciprocal")},
    **{f"`{name}`": _call(name, 1) for name in ("amax", "amin")},
    **{
        f"`{name}`": lambda x, name=name: getattr(nd, name)(x[0], x[1])
        for name in ("add", "sub", "maximum", "minimum")
    },
    **{
        f"`{name}`": _call(name, size)
        for pool in ("max_pool", "avg_pool")
        for name, size in ((pool, (2, 2)), (f"adaptive_{pool}", (3, 3)))
    },
    **{f"`{name}`": _call(name, _MATRIX) for name in ("mul", "div", "matmul", "linear")},
    **{f"`{name}`": _call(name, _KERNEL) for name in ("conv", "conv_transpose")},
    **{
        f"`{name}`, both operands input-dependent": (
            lambda x, name=name: getattr(nd, name)(x[0], _positive(x[1]))
        )
        for name in ("mul", "div", "matmul", "linear")
    },
    "`conv`, both operands input-dependent": lambda x: nd.conv(x, x[None, :, :2, :2]),
    "`linear` with a sparse matrix": _call("linear", csr_array(np.triu(_MATRIX, 1))),
    "`batch_norm`": _call("batch_norm", _PAIR, abs(_PAIR), _PAIR, _PAIR),
    "`layer_norm`": _call("layer_norm", 4, _MATRIX[1], _MATRIX[0]),
    "`prelu`": _call("prelu", _PAIR),
    "`clamp` to numbers": _call("clamp", -0.5, 0.25),
    "`clamp` to tensors": _call("clamp", _MATRIX - 1, _MATRIX),
    "`piecewise_linear`": _call("piecewise_linear", [-1, 0, 0.5], [0, 1, -1]),
    "`pow`": _call("pow", 3),
    "`safe_log`": _call("safe_log", 0.1),
    "`transpose`": _call("transpose", 0, 1),
    "`expand`": _call("expand", (3, *SHAPE)),
    "`concat`": lambda x: nd.concat([x, _MATRIX[None]]),
    "`pad`": _call("pad", (1, 1)),
    "`where`": lambda x: nd.where(_MATRIX > 0, x, 1.0),
    "`x > y`, `x >= y`, `x < y`, `x <= y`": lambda x: x[0] > x[1],
    "`where` on a comparison": lambda x: nd.where(x > 0.1, x[0], 1.0),
    "`grad` at a kink": lambda x: kink_slope(x, 0.1, 0.5),
    "`grad` of a curve": lambda x: nd.apply(Derivative("gelu", 2), x),
    "`x[a:b]`": lambda x: x[:, 1:],
    "`index_select`": _call("index_select", 1, [2, 0, 2]),
}
_COLUMNS = {
    "Run": "run",
    "IBP": "ibp",
    "CROWN": "crown",
    "alpha-CROWN": "alpha-crown",
    "LP": "lp",
    "Exact MILP": "milp",
    "Relaxation": "relaxation",
    "Training": "training",
    "ONNX": "onnx",
}
_INTRODUCTION = """\
# Operators

What each part of the library can take. To ask about one graph, before any work:

```python
import ncet_dsl as nd

b = nd.Builder()
graph = b.build(y=nd.softmax(nd.relu(b.input("x", (3,)))).named("shares"))
assert nd.check_support(graph, "crown") == ()
assert [node.name for node in nd.check_support(graph, "milp")] == ["shares"]
```

The targets are {targets}.
Each entry of the result has the node's `name`, `operator`, `source` line and the `reason`.

An operator whose operands are all parameters or constants is folded into numbers, and every target
takes it. Other functions (`conv2d`, `relu6`, `stack`, `multi_head_attention`, ...) are spellings or
compositions of the rows below. *Kind* is the operator's name in listings and errors.

<!-- Written by `python -m tests.support.operator_table`. Change that file, not this one. -->

"""


def specimen(label):
    """A graph of the input `x` whose output `y` is the operator's result."""
    builder = nd.Builder()
    return builder.build(y=SPECIMENS[label](builder.input("x", SHAPE)))


def _row(label):
    graph = specimen(label)
    node = graph.node("y")
    names = dict.fromkeys(type(step).__name__ for step in primitives_of(graph, node))
    primitives = ", ".join(name for name in names if name != "Affine") or "Affine"
    marks = ["no" if nd.check_support(graph, target) else "yes" for target in _COLUMNS.values()]
    return [label, node.operator.kind, primitives, *marks]


def page():
    """The text of the page."""
    headings = ["Function", "Kind", "Primitive", *_COLUMNS]
    rows = sorted(map(_row, SPECIMENS), key=lambda row: (row[2], row[0]))
    table = "".join(
        f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows)
    )
    targets = ", ".join(f'`"{target}"`' for target in _COLUMNS.values())
    return _INTRODUCTION.format(targets=targets) + table


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
