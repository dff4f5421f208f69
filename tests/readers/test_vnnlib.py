import gzip
import operator
import re
from functools import reduce
from itertools import pairwise, product

import numpy as np
import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.vnnlib import logic, query_file, syntax
from tests.support.fuzzing import damaged, damaged_bytes, seeds
from tests.support.unsafe_sets import is_unsafe

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (>= X_0 (- 1.0)))\n(assert (<= X_0 1e0))\n(assert (<= -1 X_1 +1.))\n"
HEAD = DECLARED + BOX
CLEAN = f"; a café's property\n{HEAD}(assert (or (and (>= Y_0 .5)) (< Y_1 Y_0))) ; unsafe\n"


def prefix(inputs=2, outputs=2):
    b = nd.Builder()
    return b.build(y=b.input("x", (inputs,))[:outputs] * 1.0)


GRAPH = prefix()


@pytest.fixture
def read(tmp_path):
    def read(content, graph=GRAPH):
        path = tmp_path / "p.vnnlib"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ni.read_vnnlib(path, graph)

    return read


def _chained(compare):
    return lambda *values: all(compare(*pair) for pair in pairwise(values))


MEANINGS = {
    "+": lambda *values: sum(values),
    "-": lambda first, *rest: first - sum(rest) if rest else -first,
    "*": lambda *values: reduce(operator.mul, values),
    "/": lambda *values: reduce(operator.truediv, values),
    "<=": _chained(operator.le),
    "<": _chained(operator.lt),
    ">=": _chained(operator.ge),
    ">": _chained(operator.gt),
    "=": _chained(operator.eq),
    "and": lambda *values: all(values),
    "or": lambda *values: any(values),
    "not": operator.not_,
    "=>": lambda *values: not all(values[:-1]) or values[-1],
}


def value_of(tree, names):
    if isinstance(tree, str):
        return names[tree] if tree in names else float(tree)
    return MEANINGS[tree[0]](*(value_of(part, names) for part in tree[1:]))


def text_of(tree):
    return tree if isinstance(tree, str) else f"({' '.join(map(text_of, tree))})"


def random_term(rng, depth):
    number = rng.choice(["2", "-0.5", "1", "25e-2", ("-", "1.0")])
    if depth == 0 or rng.random() < 0.6:
        return rng.choice(["X_0", "X_1", "Y_0", "Y_1", "0", number])
    a, b = random_term(rng, depth - 1), random_term(rng, depth - 1)
    products = ("*", number, a), ("*", a, number, "2"), ("/", a, number, "2")
    return rng.choice([("+", a, b, number), ("-", a, b, number), ("-", a), *products])


def random_formula(rng, depth):
    if rng.random() < 0.05:
        return rng.choice(["true", "false"])
    if depth == 0:
        sides = [random_term(rng, 2) for _ in range(rng.choice([2, 2, 2, 3]))]
        return (rng.choice(["<=", "<", ">=", ">", "="]), *sides)
    head = rng.choice(["and", "or", "or", "not", "=>"])
    count = 1 if head == "not" else rng.randint(2 if head == "=>" else 1, 3)
    return (head, *(random_formula(rng, rng.randrange(depth)) for _ in range(count)))


def test_random_formulas_mean_what_a_plain_interpreter_says(read):
    compared = 0
    for rng in seeds(120):
        tree = random_formula(rng, 3)
        try:
            query = read(f"{HEAD}(assert {text_of(tree)})")._query(GRAPH)
        except nd.InvalidBoundsError as error:
            assert "above its upper" in str(error)
            query = None
        for point in product([-1.0, 0.0, 0.5, 2.0], [-1.0, 1.0], [0.0, 1.0], [-0.5, 1.0]):
            names = dict(zip(("X_0", "X_1", "Y_0", "Y_1"), point, strict=True))
            expected = point[0] <= 1 and value_of(tree, names | {"true": True, "false": False})
            found = query is not None and is_unsafe(query, *np.reshape(point, (2, 2)))
            assert found == expected, text_of(tree)
            compared += expected
    assert compared > 500


@pytest.mark.parametrize(
    ("unsafe", "expected"),
    [
        ("(assert (>= Y_0 1.5))", "holds"),
        ("(assert (>= Y_0 0.5))", "violated"),
        ("(assert (>= Y_0 1))", "violated"),
        ("", "violated"),
        ("(assert false)", "holds"),
        ("(assert (<= 1 0))", "holds"),
        ("(assert (>= Y_0 0.5)) (assert (<= (+ Y_0 Y_1) -0.6))", "holds"),
        ("(assert (or (>= Y_0 2) (<= Y_1 -0.9)))", "violated"),
        ("(assert (or (and (<= X_0 0) (>= Y_0 0.1)) (and (>= X_0 0) (<= Y_0 -0.1))))", "holds"),
        ("(assert (or (and (<= X_0 0) (>= Y_0 0.1)) (and (>= X_0 0) (>= Y_0 0.1))))", "violated"),
    ],
)
def test_the_file_describes_the_unsafe_set(read, unsafe, expected):
    assert nd.verify(GRAPH, read(HEAD + unsafe)).status == expected


def test_a_tie_does_not_violate_a_strict_comparison(read):
    assert nd.verify(GRAPH, read(f"{HEAD}(assert (> Y_0 1))"), time_limit=1).status != "violated"


def test_variables_count_through_all_inputs_in_c_order(read):
    b = nd.Builder()
    graph = b.build(y=b.input("a", (2, 2))[0, 1] - b.input("b", ()))
    text = "".join(f"(declare-fun X_{i} () Real)(assert (= X_{i} {i}))" for i in range(5))
    found = nd.verify(graph, read(text, graph)).counterexample
    assert found["a"].tolist() == [[0, 1], [2, 3]] and found["b"] == 4


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n\t").replace("(", "( "),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        f"(set-logic QF_LRA)\n{CLEAN}(check-sat)",
    ],
)
def test_files_as_people_save_them(read, content):
    (region,) = read(content)._query(GRAPH).regions
    assert region.lower.tolist() == [-1, -1] and region.upper.tolist() == [1, 1]
    rows = [(p.on_outputs.tolist(), *p.limit, *p.strict) for p in region.conjunctions]
    assert rows == [([[-1, 0]], -0.5, False), ([[-1, 1]], 0, True)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DECLARED + "(assert (<= 0 X_0 1))(assert (<= 0 X_1))", ":2: X_1 is unbounded.*upper"),
        (
            DECLARED + "(assert (<= 0 X_1 1))(assert (or (<= 0 X_0 1) (<= X_0 -1)))",
            ":1: X_0 is unb",
        ),
        (HEAD + "(assert (>= X_1 2))", ":2: X_1 has a lower bound above"),
        (HEAD + "(declare-const X_2 Real)", ":8: X_2 is declared, but the network has 2 inputs"),
        (HEAD.replace("(declare-const Y_1 Real)", ""), ":3: 1 Y variables.*2 outputs"),
        (HEAD + "(declare-const X_0 Real)", ":8: X_0 was declared on line 1"),
        (HEAD + "(declare-const Z Real)", ":8: a variable is named"),
        (HEAD + "\n\n(assert (<= Y_0 1)", ":10: this '.' is never closed"),
        (HEAD + "(assert (<= Y_0 1)))", ":8: expected '.'"),
        (HEAD + "(assert (and\n(<= Y_0 1)\n(<= Y_2 1)))", ":10: 'Y_2' is not a number"),
        (HEAD + "(assert (<= Y_0 0,5))", "'0,5' is not a number"),
        (HEAD + "(assert (<= Y_0 nan))", "'nan' is not a number"),
        (HEAD + "(assert (<= Y_0 (/ 1 1e999)))", "too large"),
        (HEAD + "(assert (<= (* Y_0 Y_1) 1))", "not linear"),
        (HEAD + "(assert (<= (/ 1 Y_1) 1))", "not linear"),
        (HEAD + "(assert (<= (/ Y_1 0) 1))", "division by zero"),
        (HEAD + "(assert (<= Y_0 1) (<= Y_1 1))", ":8: expected .declare-const"),
        (HEAD + "(assert (xor true true))", "'xor'"),
        ("(vnnlib-version <2.0>)", "VNN-LIB 2"),
        ("", ":1: 0 X variables"),
        (bytes(range(1, 256)) + bytes(1), "not a text file"),
        (gzip.compress(CLEAN.encode())[:-20], "ended before"),
        (HEAD + "(assert " + "(not " * 5000, ":8: .*limit of 200"),
        (HEAD + "(assert (or (<= Y_0 1) (<= Y_1 1)))" * 60, ":8: .*100,000 cases"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_name_the_line_and_the_cause(read, content, message):
    with pytest.raises((nd.FormatError, nd.InvalidBoundsError), match=f"p.vnnlib.*{message}"):
        read(content)


def test_a_missing_file_and_another_network_are_refused(read, tmp_path):
    with pytest.raises(nd.FormatError, match="No such file"):
        ni.read_vnnlib(tmp_path / "none.vnnlib", GRAPH)
    with pytest.raises(nd.ShapeError, match="the property is for"):
        nd.verify(prefix(3, 1), read(CLEAN))


def test_limits_on_size(read, monkeypatch):
    monkeypatch.setattr(query_file, "MAX_BYTES", 1 << 20)
    with pytest.raises(nd.FormatError, match="limit of 1 MiB"):
        read(gzip.compress(b" " * (2 << 20)))
    monkeypatch.setattr(logic, "MAX_COMPARISONS", 10)
    with pytest.raises(nd.FormatError, match="over 10 comparisons"):
        read(f"{HEAD}(assert (<= {'Y_0 ' * 8}))")
    monkeypatch.setattr(syntax, "MAX_TOKENS", 100)
    for flood in ("()" * 100, "(+ 1" + " 1" * 200 + ")"):
        with pytest.raises(nd.FormatError, match="tokens"):
            read(f"{HEAD}(assert (<= Y_0 {flood}))")


def test_explosions_that_stay_under_the_count_of_cases(read):
    choices = "(or (<= Y_0 1) (<= Y_1 1))" * 16
    impossible = f"(and false {choices})" * 300
    assert read(f"{HEAD}(assert (or {impossible}))")._query(GRAPH).regions == ()
    long_cases = "(or (<= Y_0 1) false)" * 1000
    with pytest.raises(nd.FormatError, match="numbers"):
        read(f"{HEAD}(assert (or (<= Y_0 0) (and {choices} {long_cases})))")


def test_many_inputs_with_strict_limits_make_a_plain_box(read):
    count, graph = 20_000, prefix(20_000)
    lines = (
        f"(declare-const X_{i} Real)\n(assert (< (- {i}) X_{i} {i}.5))\n" for i in range(count)
    )
    (region,) = read("".join(lines), graph)._query(graph).regions
    assert (np.nextafter(region.upper, np.inf) == np.arange(count) + 0.5).all()
    assert len(region.conjunctions[0].limit) == 0


def test_damaged_files_give_a_finite_box_or_our_error(read):
    words = re.findall(r"[()\n]|[^\s()]+", CLEAN.partition("\n")[2])
    pieces = [[word] for word in (*words, *MEANINGS, "1e308", "1e-320", "X_9", "()", "\u0663", '"')]
    accepted = 0
    for rng in seeds(600):
        content = " ".join(damaged(rng, words, pieces)).encode()
        if rng.random() < 0.2:
            content = damaged_bytes(
                rng, rng.choice([content + b" ", gzip.compress(content, mtime=0)])
            )
        try:
            regions = read(content)._query(GRAPH).regions
        except (nd.FormatError, nd.InvalidBoundsError):
            continue
        accepted += 1
        assert all(np.isfinite([r.lower, r.upper]).all() for r in regions)
    assert accepted > 20
