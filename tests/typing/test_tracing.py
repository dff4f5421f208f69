"""What a trace runs, what it leaves alone, and what it says that it could not follow."""

import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.static_checking import findings, mistakes, module, run

# Each sets `n` to 5 in its own way.
PYTHON = {
    "generator": "def sizes():\n    yield 2\n    yield 3\nn = sum(sizes())",
    "walrus": "n = (m := 2) + m + 1",
    "stars": "def f(*a, **k):\n    return a[-1] + k['z']\nn = f(*[1, 2], **{'z': 3})",
    "unpacking": "first, (second, *rest), n = 1, (2, 3, 4), 5",
    "enum": (
        "import enum\nclass Size(enum.Enum):\n    SMALL = 1\n    LARGE = 5\n"
        "match Size.LARGE:\n    case Size.SMALL:\n        n = 1\n    case other:\n"
        "        n = other.value"
    ),
    "named_tuple": "import typing\nclass C(typing.NamedTuple):\n    a: int = 5\nn = C().a",
    "replaced_field": (
        "import dataclasses\n@dataclass(frozen=True, slots=True)\nclass C:\n    a: int = 1\n"
        "    b: int = 0\n    def __post_init__(self):\n"
        "        object.__setattr__(self, 'b', self.a + 1)\nn = dataclasses.replace(C(), a=4).b"
    ),
    "validator": (
        "import pydantic\nclass C(pydantic.BaseModel):\n    a: int\n"
        "    @pydantic.field_validator('a')\n    @classmethod\n    def up(cls, a):\n"
        "        return a + 1\nn = C(a=4).a"
    ),
    "inheritance": (
        "class A:\n    k = 2\n    def __init__(self):\n        self._n = self.k\n"
        "    @classmethod\n    def make(cls):\n        return cls()\n"
        "class B(A):\n    k = 4\n    def __init__(self):\n        super().__init__()\n"
        "        self._n += 1\nn = B.make()._n"
    ),
    "decorator": (
        "def more(f):\n    @functools.wraps(f)\n    def g(a):\n        return f(a) + 1\n"
        "    return g\n@more\n@functools.cache\ndef f(a):\n    return a\nn = f(4)"
    ),
    "dict": "d = {f'k{i}': i for i in range(9)}\nd['k5'] += 0\nn = d.get('k5', 0)",
    "while": "n = 40\nwhile n > 5:\n    n //= 2",
    "try": "try:\n    n = 4\nexcept KeyError:\n    n = 0\nfinally:\n    n += 1",
    "recursion": "def f(k):\n    return 1 if k == 0 else 1 + f(k - 1)\nn = f(4)",
    "copies": "import copy\nn = copy.deepcopy(Linear(4, 5))(vector).shape[0]",
    "numpy": "n = np.vstack([np.eye(2), np.ones((3, 2))]).T.reshape(2, -1).sum(axis=0).size",
}


@pytest.mark.parametrize("name", PYTHON)
def test_a_size_is_followed_through(name):
    source = module(PYTHON[name] + '\nb.input("x", (n,)) + vector')
    with pytest.raises(nd.ShapeError) as raised:
        run(source)
    [(_, message)] = mistakes(source)
    assert message.startswith("add of (5,) and (4,)") and message in str(raised.value)


def test_nothing_outside_the_trace_is_touched(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.txt").write_text("kept")
    relu, zeros = nd.relu, np.zeros
    source = """
        import os, pathlib, shutil
        os.remove("kept.txt")
        pathlib.Path("kept.txt").write_text("changed")
        shutil.copy("kept.txt", "copy.txt")
        with open("log.txt", "w") as file:
            print("training", file=file)
        print("training")
        np.save("weights", np.zeros(3))
        np.zeros(3).tofile("weights.bin")
        nd.save(b.build(y=vector), "net.ncet")
        nd.relu = np.zeros = None
        Linear.forward = None
        vector + matrix
    """
    assert len(mistakes(module(source))) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
    assert capsys.readouterr().out == ""
    assert nd.relu is relu and np.zeros is zeros and callable(nd.layers.Linear.forward)


@pytest.mark.parametrize(
    "endless",
    [
        "while True:\n    pass",
        "def f():\n    return f()\nf()",
        "for step in range(10**12):\n    vector = nd.relu(vector)",
        "huge = [0] * 10**12, 10**10**10, np.zeros((10**6, 10**6)), list(range(10**12))",
    ],
)
def test_the_check_gets_past_work_without_end(endless):
    assert len(mistakes(module(f"{endless}\nmatrix + image"))) == 1


def test_an_error_that_the_code_expects_is_no_mistake():
    source = """
        import pytest
        with pytest.raises(nd.ShapeError):
            vector + matrix
        try:
            vector + matrix
        except nd.ShapeError:
            pass
    """
    run(module(source))
    assert mistakes(module(source)) == []


def test_a_package_is_followed_through_its_imports(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets" / "__init__.py").write_text("from .blocks import *\n")
    (tmp_path / "nets" / "sizes.py").write_text("WIDTH = 3\n")
    (tmp_path / "nets" / "blocks.py").write_text(
        "import ncet_dsl as nd\nfrom . import sizes\n\n"
        "def head(x):\n    return nd.layers.Linear(sizes.WIDTH, 2)(x)\n"
    )
    [(_, message)] = mistakes(module("import nets\nnets.head(vector)"), tmp_path / "main.py")
    assert message.endswith("takes 3 features, but got 4 (in blocks.py:5)")


UNKNOWN = {
    "def f(x):\n    return nd.relu(x)": '"x" has no annotation',
    "import mine\nnd.relu(nd.relu(mine.step(vector)))": '"mine.step(vector)" is not followed',
    "import sys\nnd.relu(b.input('x', (len(sys.argv),)))": "a size in",
    "def f(x: Float[Ref, 'n']):\n    return nd.squeeze(x)": "cannot be checked on these sizes",
    "for _ in range(999):\n    vector = -vector": "too long to be followed to its end",
    "w = 1\nw = 2\ndef f():\n    return nd.relu(b.input('x', w))": 'the global "w" changes',
}


@pytest.mark.parametrize("source", UNKNOWN, ids=UNKNOWN.values())
def test_the_place_where_shapes_are_lost_is_named(source):
    found = findings(module(source))
    [message] = found.unknowns.values()
    assert UNKNOWN[source] in message and not found.mistakes


def test_a_caller_or_an_annotation_makes_shapes_known():
    source = """
        def double(x):
            return 2 * x
        loaded: Float[np.ndarray, "2 4"] = np.load("weights.npy")
        nd.linear(double(vector), loaded)
    """
    assert findings(module(source)).unknowns == {}
