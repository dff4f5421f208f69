"""Listings, summaries, pictures and plots."""

import html
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy
import torch
from torch.utils.flop_counter import FlopCounterMode

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.small_graphs import diamond

pygraphviz = pytest.importorskip("pygraphviz")
SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = [
    'say "hi"',
    "<script>alert(1)</script>",
    "a&amp;b > c",
    r"back\N\slash" + "\\",
    '"] --> end %% #35; `x`',
    r"$\frac$",
    "größe ✓",
]


def named(name):
    b = nd.Builder()
    x = b.input(name, (2,))
    with b.scope(name):
        y = nd.relu(-x).named("r")
    return b.build({f"{name}!": y})


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_the_listing():
    lines = [line.split() for line in str(diamond()).splitlines()]
    assert lines[:2] == [["input", "x", "(3,)"], ["h", "(4,)", "=", "linear(x,", "w,", "b)"]]
    assert ["output", "y", "(2,)", "=", "out"] in lines
    assert ["param", "v", "(2,", "4)"] in lines
    pooled = graph_of(lambda x: nd.max_pool2d(x, (2, 3), 1), (1, 4, 4))
    assert "max_pool(x, kernel=(2, 3), stride=1)" in str(pooled)
    assert len(str(named("two\nlines")).splitlines()) == 4


def test_the_summary_counts_as_torch_does():
    layers = nd.layers
    net = layers.Sequential(layers.Conv2d(2, 4, 3, groups=2), nd.flatten, layers.Linear(36, 5))
    graph = graph_of(net, (2, 5, 5))
    twin = torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3, groups=2), torch.nn.Flatten(), torch.nn.Linear(36, 5)
    )
    with FlopCounterMode(display=False) as counter:
        twin(torch.zeros(1, 2, 5, 5))
    summary = nd.summary(graph)
    assert summary.parameters == sum(weight.numel() for weight in twin.parameters())
    assert [row.parameters for row in summary.rows] == [0, 40, 0, 185]
    assert 2 * summary.operations == counter.get_total_flops()
    assert str(summary).splitlines()[-1].split() == ["total", "225", "0", "504"]
    assert all(row.seconds is None for row in summary.rows)
    assert all(row.seconds >= 0 for row in nd.summary(graph, measure=True).rows)
    folded = nd.summary(nd.passes.fuse_affine(nd.edit.insert(graph, "y", nd.neg)))
    assert (folded.parameters, folded.literals) == (40, 185)


def test_the_picture_has_the_graphs_edges_and_scopes():
    picture = pygraphviz.AGraph(string=nd.draw(diamond(), format="dot"))
    names = {node: re.search(r"[\w.]+", node.attr["label"])[0] for node in picture}
    expected = [
        (operand, node.name)
        for node in diamond().nodes
        for operand in node.operands
        if diamond().depends_on_input(operand)
    ]
    assert sorted((names[a], names[b]) for a, b in picture.edges()) == sorted(
        [*expected, ("out", "y")]
    )
    (frame,) = picture.subgraphs()
    assert {names[node] for node in frame} == {"block.left", "block.right", "block.joined"}
    assert nd.draw(diamond(), format="mermaid").count("-->") == len(expected) + 1


def test_a_scope_that_is_entered_twice_does_not_turn_edges_upwards():
    b = nd.Builder()
    x = b.input("x", (2,))
    for scope in ("shared", "between", "shared"):
        with b.scope(scope):
            x = nd.relu(-x)
    picture = pygraphviz.AGraph(string=nd.draw(b.build(y=x), format="dot"))
    assert len(picture.subgraphs()) == 3


def test_nodes_are_coloured_by_their_unstable_units():
    def net(x):
        some = nd.relu(x + np.array([0, 0, 5, -5])).named("some")
        return nd.maximum(nd.relu(some + 1).named("none"), x + np.array([9, 1, 1, -9])).named("max")

    graph, box = graph_of(net, (4,)), (-1, 1)
    dot = nd.draw(graph, format="dot", bounds=box)
    found = re.findall(r'label=<(\w+).*>(\d) of 4 unstable.*fillcolor="(.*)"', dot)
    assert [row[:2] for row in found] == [("some", "2"), ("none", "0"), ("max", "1")]
    assert len({row[2] for row in found}) == 3
    assert nd.draw(graph, format="dot", bounds=nd.propagate_bounds(graph, box)) == dot


def test_files_and_notebooks(tmp_path):
    for name, start in (("a.svg", "<?xml"), ("a.dot", "digraph"), ("a.mmd", "flowchart")):
        picture = nd.draw(diamond(), tmp_path / name)
        assert picture.startswith(start)
        assert (tmp_path / name).read_text(encoding="utf-8") == picture
    assert nd.draw(diamond())._repr_svg_() == diamond()._repr_svg_() == nd.draw(diamond())
    with pytest.raises(nd.ArgumentError, match="give format="):
        nd.draw(diamond(), tmp_path / "a.bmp")


def test_the_plot_shows_each_methods_widths():
    graph = graph_of(lambda x: (x * 3) - x, (2,))
    ibp, crown = nd.plot_bound_widths(graph, (0, 1)).axes[0].lines
    assert (ibp.get_label(), crown.get_label()) == ("ibp", "crown")
    np.testing.assert_allclose([ibp.get_ydata(), crown.get_ydata()], [[1, 3, 4], [1, 3, 2]])


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text(name):
    graph = named(name)
    shown = texts(nd.draw(graph))
    assert shown.count(name) == 2  # the input and the scope
    assert {f"{name}.r", f"{name}!"} <= set(shown)

    labels = re.findall(
        r'^ +(?:subgraph )?\w+\["([^"]*)"\]$', nd.draw(graph, format="mermaid"), re.M
    )
    titles = [label.split("<br/>")[0] for label in labels]
    assert not set("".join(titles)) & set("<>&`%$\\")
    decoded = [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), title) for title in titles]
    assert decoded == [name, name, f"{name}.neg", f"{name}.r", f"{name}!"]

    assert html.escape(name) in nd.summary(graph)._repr_html_()


def test_names_stay_text_in_plots():
    import matplotlib

    graph, file = named(r"$\frac$ <b>"), io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        nd.plot_bound_widths(graph, (-1, 1)).savefig(file, format="svg")
    assert r"$\frac$ <b>" in texts(file.getvalue())


def test_sparse_products_are_counted_and_steps_are_coloured():
    b = nd.Builder()
    matrix = scipy.sparse.csr_array(np.eye(4, 3) + np.eye(4, 3, k=-1))
    graph = b.build(y=nd.floor(nd.linear(b.input("x", (2, 3)), matrix)))
    summary = nd.summary(graph)
    assert (summary.literals, summary.rows[1].operations) == (6, 12)
    assert "4 of 8 unstable" in nd.draw(graph, format="dot", bounds=(0.3, 0.6))
