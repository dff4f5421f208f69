"""VNN-LIB 2, and what both dialects share with it: integers, and bounds that are read in bulk."""

import operator
import re
from functools import reduce
from itertools import product

import numpy as np
import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.properties.property import query_of
from tests.support.fuzzing import damaged, seeds
from tests.support.unsafe_sets import is_unsafe

WEIGHT = np.array([[1.0, -1.0], [1.0, 1.0]])


def network(scale=1.0):
    """y = relu(x0 - x1, x0 + x1), times `scale`."""
    b = nd.Builder()
    weight = b.param("w", (2, 2), value=scale * WEIGHT)
    return b.build(y=nd.relu(nd.linear(b.input("x", (2,)), weight).named("pre (1); z")))


GRAPH = network()
VERSION = "(vnnlib-version <2.0>)\n"
F = "(declare-network f (declare-input A real [1, 2])\n(declare-output P real [2]))\n"
HIDDEN = F.replace("\n(", ' (declare-hidden H real [2,1] "pre (1); z")\n(')
G = "(declare-network g (equal-to f) (declare-input B real [1,2]) (declare-output Q real [2]))\n"


def within(*names):
    return "".join(f"(assert (and (>= {name} -1.0) (<= {name} 1.0)))\n" for name in names)


ONE = VERSION + F + within("A[0,0]", "A[0, 1]")
TWO = VERSION + HIDDEN + G + within("A[0,0]", "A[0, 1]", "B[0,0]", "B[0,1]")


@pytest.fixture
def read(tmp_path):
    def read(text, graph=GRAPH):
        (tmp_path / "p.vnnlib").write_text(text)
        return ni.read_vnnlib(tmp_path / "p.vnnlib", graph)

    return read


INPUTS = ["A[0,0]", "A[0, 1]", "B[0,0]", "B[ 0 , 1 ]"]
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]


def random_term(rng, depth):
    if depth == 0 or rng.random() < 0.5:
        return rng.choice([*INPUTS, "H[0,0]", "H[1,0]", "P[0]", "Q[1]", "0.5", "-1.0", "0.0"])
    head = rng.choice("+-**")
    parts = [random_term(rng, depth - 1) for _ in range(rng.randint(1 + (head != "-"), 3))]
    return f"({head} {' '.join(parts)})"


def random_formula(rng, depth):
    if depth == 0:
        return f"({rng.choice(COMPARISONS)} {random_term(rng, 2)} (+ {random_term(rng, 1)} P[1]))"
    parts = [random_formula(rng, rng.randrange(depth)) for _ in range(rng.randint(1, 3))]
    return f"({rng.choice(['and', 'or', 'or'])} {' '.join(parts)})"


def official_value(node, tensors):
    """What a node of the official parser's tree is at a batch of points."""
    kind, parts = type(node).__name__, [official_value(c, tensors) for c in node.children()]
    if kind == "Var":
        return tensors[node.name].reshape(-1, *node.shape)[:, *node.indices]
    if kind in ("Float", "Negate"):
        return node.value if kind == "Float" else -parts[0]
    names = "Assertion And Or Plus Minus Multiply LessThan LessEqual GreaterThan GreaterEqual Equal"
    functions = "and_ and_ or_ add sub mul lt le gt ge eq ne".split()  # noqa: SIM905
    return reduce(getattr(operator, functions[[*names.split(), "NotEqual"].index(kind)]), parts)


def test_random_queries_mean_what_the_official_parser_reads(read):
    vnnlib = pytest.importorskip("vnnlib")
    values, unsafe_points = [-1.0, 0.0, 0.5], 0
    points = np.array(list(product(values, repeat=4)))
    a, b = points[:, :2], points[:, 2:]
    tensors = {"A": a, "B": b, "H": a @ WEIGHT.T}
    tensors |= {"P": np.maximum(a @ WEIGHT.T, 0), "Q": np.maximum(b @ WEIGHT.T, 0)}
    for rng in seeds(60):
        ties = [
            "({} {} {})".format(rng.choice(["==", "==", "<="]), *rng.sample(INPUTS, 2))
            for _ in range(rng.randrange(3))
        ]
        text = TWO + "".join(f"(assert {part})" for part in (*ties, random_formula(rng, 2)))
        asserted = vnnlib.parse_query_string(text).assertions
        expected = points[np.all([official_value(part, tensors) for part in asserted], axis=0)]
        query = query_of(read(text), GRAPH)
        ((name, (size,)),) = query.graph.input_shapes.items()
        free = np.array(list(product(values, repeat=size)))
        (outputs,) = query.graph.run(free).values()
        unsafe = [
            query.restore({name: x})
            for x, y in zip(free, outputs, strict=True)
            if is_unsafe(query, x, y)
        ]
        assert {(*p["A"], *p["B"]) for p in unsafe} == set(map(tuple, expected)), text
        unsafe_points += len(expected)
    assert unsafe_points > 500


SAME_INPUTS = "(assert (and (== A[0,0] B[0,0]) (== B[0,1] A[0,1])))"
DISC = "(assert (<= (+ (* A[0,0] A[0,0]) (* A[0,1] A[0,1])) 1.0))"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{ONE}(assert (>= P[0] 2.1))", "holds"),
        (
            f"{ONE}(assert (== A[0,1] 0.0)) (assert (!= A[0,0] 1.0)) (assert (> P[0] 0.9))",
            "violated",
        ),
        (f"{ONE}{DISC}(assert (>= P[1] 1.3))", "violated"),
        (f"{ONE}{DISC}(assert (>= P[1] 1.5))", "holds"),
        (f"{TWO}(assert (and (<= H[0,0] 0.0) (>= P[0] 0.1)))", "holds"),
        (f"{TWO}(assert (<= H[0,0] -1.5))", "violated"),
        (f"{TWO}(assert (> P[0] (+ Q[0] 0.1)))", "violated"),
        (f"{TWO}{SAME_INPUTS}(assert (> P[0] (+ Q[0] 0.1)))", "holds"),
        (f"{TWO}{SAME_INPUTS}(assert (!= A[0,0] B[0,0]))", "holds"),
    ],
    ids=lambda value: value[-30:],
)
def test_verdicts(read, text, expected):
    assert nd.verify(GRAPH, read(text)).status == expected


@pytest.mark.parametrize(
    ("first", "expected"), [("B[0,0]", "holds"), ("(- B[0,0] 0.1)", "violated")]
)
def test_an_input_may_be_bounded_only_through_another(read, first, expected):
    tied = f"(assert (and (<= -1.0 {first} A[0,0]) (== A[0,1] B[0,1])))"
    text = VERSION + F + G + within("A[0,0]", "A[0,1]") + tied
    assert nd.verify(GRAPH, read(f"{text}(assert (< (+ P[0] 0.01) Q[0]))")).status == expected
    with pytest.raises(nd.InvalidBoundsError, match=r":4: B\[0,0\] is unbounded.*lower"):
        read(text.replace("<= -1.0 ", "<= "))


def test_an_integer_may_be_bounded_only_through_another_input(read):
    declared = "(declare-const X_0 Int) (declare-const X_1 Real)"
    claim = read(f"{declared}(assert (<= 0 X_1 2.5)) (assert (<= 1.1 X_0 X_1))")
    assert nd.verify(GRAPH, claim).counterexample["x"][0] == 2


def test_several_graphs_are_given_by_name(read):
    text = VERSION + F + G.replace("equal", "isomorphic") + within("A[0,0]", "A[0,1]") + SAME_INPUTS
    graphs = {"g": network(1.1), "f": GRAPH}
    assert (
        nd.verify(GRAPH, read(f"{text}(assert (> (- Q[1] P[1]) 0.21))", graphs)).status == "holds"
    )
    claim = read(f"{text}(assert (> (- Q[1] P[1]) 0.19))", graphs)
    found = nd.verify(GRAPH, claim).counterexample
    assert (found["A"] == found["B"]).all() and 0.1 * found["A"].sum() > 0.19
    assert nd.verify(network(1.05), claim).status == "holds"  # it stands for the first network
    for wrong, message in (
        (GRAPH, r"needs the networks \['f', 'g'\]"),
        (graphs | {"h": GRAPH}, "not 'h'"),
    ):
        with pytest.raises(nd.ArgumentError, match=message):
            read(text, wrong)
    with pytest.raises(nd.ArgumentError, match="g is equal-to f"):
        read(TWO, graphs)


def test_inputs_match_by_position_and_size_without_the_initializers(read):
    b = nd.Builder()
    graph = b.build(
        y=(b.input("u", (2, 2)) * b.param("w", (4,), value=np.ones(4)).reshape(2, 2))[0, 1]
        - b.input("s", ())
    )
    declared = "(declare-input W real [4]) (declare-input U Real [1,4]) (declare-input S real [])"
    fixed = "".join(f"(assert (== U[0,{i}] {i}))" for i in range(4)) + "(assert (== S 4))"
    for inputs in (declared, declared.replace("[4]", "[4] initialized")):
        text = f"{VERSION}(declare-network f {inputs} (declare-output Y real [])){fixed}"
        found = nd.verify(graph, read(f"{text}(assert (< Y -2.5))", graph)).counterexample
        assert found["u"].tolist() == [[0, 1], [2, 3]] and found["s"] == 4
    with pytest.raises(nd.FormatError, match="W has an initializer"):
        read(f"{text}(assert (<= W[0] 1))", graph)


def test_floating_point_types_and_empty_queries_get_a_warning(read):
    with pytest.warns(
        nd.FloatingPointWarning, match="declares float32, but it is answered over the reals"
    ):
        read(ONE.replace("real", "float32"))
    with pytest.warns(UserWarning, match=r":2: A\[0,1\] has a lower bound above"):
        assert nd.verify(GRAPH, read(f"{ONE}(assert (> A[0,1] 1.0))")).status == "holds"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE.replace("2.0", "3.0"), ":1: expected the version"),
        (VERSION + "(declare-const X_0 Real)", ":2: expected .declare-network"),
        (ONE + "(declare-const X_0 Real)" * 9, ":6: expected .assert"),
        (ONE + G, ":6: expected .assert FORMULA. after the networks"),
        (ONE + "(assert (<= P[2] 1.0))", r":6: 'P\[2\]' is no element of P"),
        (ONE + "\n(assert (<= A[0] 1.0))", r":7: .*shape is \[1, 2\]"),
        (ONE + "(assert (<= P 1.0))", ":6: 'P' is no element"),
        (ONE + "(assert (<= P[-1] 1.0))", ":6: .*not a number or a declared variable"),
        (ONE + "(assert (<= P[0 1.0))", ":6: "),
        (ONE + "(assert (!= P[0] P[1] 0.0))", ":6: != compares two"),
        (ONE + within("A[0,0]") * 20 + within("A[1,0]") + within("A[0,0]"), ":26: .*no element"),
        (ONE + "(assert (and" + "\n(<= P[0] 1.0)" * 20 + "\n(<= P[0] 1e999)))", ":27: .*too large"),
        (ONE.replace("[1, 2]", "[1, 3]"), ":2: A has 3 elements, but the network's 'x' has 2"),
        (ONE.replace("[1, 2]", "[1 2]"), ":2: expected .declare-input NAME TYPE"),
        (ONE.replace("P real", "P flaot32"), ":3: 'flaot32' is not a type"),
        (ONE.replace("P real", "P int32"), ":3: P is declared as an integer"),
        (ONE.replace("P real", "A real"), ":3: A was declared on line 2"),
        (ONE.replace("(declare-output P real [2])", ""), ":2: .*an input and an output"),
        (ONE.replace("[2])", "[2]) (declare-output Z real [2])"), r":2: .*outputs \['P', 'Z'\]"),
        (ONE.replace("[2]))", "[2])"), ":2: this '.' is never closed"),
        (TWO.replace("pre (1); z", "post"), ":2: the network has no value named 'post'"),
        (TWO.replace("equal-to f", "equal-to g"), ":4: equal-to must name a network"),
        (VERSION + F + within("A[0,0]"), r":2: A\[0,1\] is unbounded"),
    ],
    ids=lambda value: value[-30:],
)
def test_errors_name_the_line_and_the_cause(read, text, message):
    with pytest.raises((nd.FormatError, nd.InvalidBoundsError), match=f"p.vnnlib{message}"):
        read(text)


@pytest.mark.filterwarnings("ignore:.*(no input meets|over the reals)")
def test_damaged_queries_give_a_finite_box_or_our_error(read):
    text = f"{TWO}{within('B[0,0]') * 5}{SAME_INPUTS}{DISC}(assert (!= H[0,0] Q[1]))"
    words = re.findall(r'[\w.<>=!-]+|"[^"]*"|\s+|.', text)
    odd = ["float32", "int8", "initialized", "9" * 30, "1e308", "()", "\u0663", '"', ";", "[", "]"]
    pieces, accepted = [[word] for word in (*words, *odd)], 0
    for rng in seeds(500):
        try:
            query = query_of(read("".join(damaged(rng, words, pieces))), GRAPH)
        except (nd.FormatError, nd.InvalidBoundsError, nd.ArgumentError):
            continue
        accepted += 1
        assert all(np.isfinite([r.lower, r.upper]).all() for r in query.regions)
    assert accepted > 20


def random_bound(rng):
    name, compare = rng.choice(["A[0,0]", "A[0, 1]"]), rng.choice(["<", "<=", ">", ">="])
    low, high = rng.choice(["-0.5", "(- 1)", "(-.5)", "-5e-1"]), rng.choice(["1.", "+0.5", "2e0"])
    if compare[0] == ">":
        low, high = high, low
    sides = rng.choice([(name, high), (low, name), (low, name, high)])
    return "(== A[0,0] 0)" if rng.random() < 0.03 else f"({compare} {' '.join(sides)})"


def test_long_lists_of_bounds_mean_what_they_do_one_by_one(read):
    grid = [np.array(x) for x in product([-1, -0.5, 0, 0.5, 1], repeat=2)]
    for rng in seeds(30):
        bounds = [random_bound(rng) for _ in range(rng.randint(8, 12))]
        frame = rng.choice(["(and {})", "(not (and {}))", "(or {})", ""])
        gap = rng.choice([" ", "", " ; (<= A[0,0] -9)\n"])
        if not frame:
            bounds = [f"(assert {bound})" for bound in bounds]
        text = gap.join(bounds) if not frame else f"(assert {frame.format(gap.join(bounds))})"
        # A product with 1 keeps a bound out of the bulk.
        texts = ONE + text, ONE + re.sub(r"(A\[.*?\])", r"(* 1 \1)", text)
        bulk, single = (query_of(read(text), GRAPH) for text in texts)
        assert all(is_unsafe(bulk, x, x) == is_unsafe(single, x, x) for x in grid), text


def with_integers(top, unsafe):
    declared = "(declare-const X_0 Int) (declare-const X_1 Real)"
    outputs = "(declare-const Y_0 Real) (declare-const Y_1 Real)"
    return (
        f"{declared}{outputs}(assert (< -0.5 X_0 {top})) (assert (<= 0 X_1 0.1)) (assert {unsafe})"
    )


@pytest.mark.parametrize("top", [5, 5000])
@pytest.mark.parametrize(
    ("unsafe", "found"),
    [
        ("(<= 2.2 Y_1 2.8)", None),
        ("(<= 2.2 Y_1 3.05)", 3),
        ("(<= 1.2 (+ X_0 X_1) 1.9)", None),
        ("(<= 1.2 (+ X_0 X_1) 2.05)", 2),
        ("(<= 0.2 X_0 0.8)", None),
        ("(>= Y_0 (- TOP 0.5))", None),
    ],
)
def test_an_integer_input_is_honoured(read, top, unsafe, found):
    verdict = nd.verify(GRAPH, read(with_integers(top, unsafe.replace("TOP", str(top)))))
    assert verdict.status == ("holds" if found is None else "violated")
    assert found is None or verdict.counterexample["x"][0] == found
