"""`reveal_type`, the cache, the daemon, and the output that the documentation shows."""

import re
import subprocess
import sys

import pytest

from tests.support.static_checking import ROOT, module
from tests.typing.test_no_false_alarms import SOURCES

REVEALED = {
    "image": "3 8 8",
    "nd.max_pool2d(x, 2)": "c h//2 w//2",
    "nd.conv2d(x, b.param('k', (5, x.shape[0], 3, 3)))": "5 h-2 w-2",
    "nd.flatten(x)": "c*h*w",
    "nd.linear(y, matrix)": "*batch 4",
    "nd.sum(y, 0)": "...",
    "b.param('w', (n, 3))": "n 3",
    "nd.linear(z, matrix)": "... 4",
    "MLP([4, 8, 2])(vector)": "2",
    "image + np.ones(8)": "3 8 8",
    "Linear(3, 8)(np.load('x.npy'))": "... 8",
}

REVEALING = (
    'def f(x: Float[Ref, "c h w"], y: Float[Ref, "*batch 6"], z: Float[Ref, "... 6"],'
    " n: int) -> None:\n" + "".join(f"    reveal_type({code})\n" for code in REVEALED)
)
LOST = """
def f(path: str) -> Ref:
    weight = np.load(path)
    return nd.linear(vector, weight)
"""
IGNORED = """
x = nd.linear(  # type: ignore[shape]
    vector, matrix
)
"""

# Three modules, so that an edit changes no signature in the module that the last one imports.
SIZES = "def width() -> int:\n    return {width}\n"
BLOCKS = """\
import ncet_dsl as nd
from {sizes} import width

class Head(nd.Module):
    def __init__(self) -> None:
        self.layer = nd.layers.Linear(width(), 2)

    def forward(self, x: nd.Ref) -> nd.Ref:
        return self.layer(x)
"""
USER = """\
import ncet_dsl as nd
from {blocks} import Head

def build(b: nd.Builder) -> nd.Ref:
    return Head()(b.input("x", (4,)))
"""
COMPLAINT = (
    "_user.py:5: error: linear of (4,) and (2, 3) and (2,): the weight takes 3 features, but got 4"
)
PAGES = {"readme": "README.md", "guide": "docs/guides/check-shapes.md"}


def documented(page):
    """The module that a page shows, and mypy's output for it."""
    text = (ROOT / PAGES[page]).read_text()
    source = re.search(r"```py\w*\n(# wrong_net\.py\n.*?)```", text, re.DOTALL)[1]
    return source, re.search(r"```\w+\n\$ mypy wrong_net\.py\n(.*?)```", text, re.DOTALL)[1]


@pytest.fixture(scope="module")
def reports(project):
    return project.check(
        {f"fine_{name}": source for name, source in SOURCES.items()}
        | {page: documented(page)[0] for page in PAGES}
        | {"revealed": module(REVEALING), "ignored": module(IGNORED), "silent": module(LOST)}
        | {"told": "# mypy: enable-error-code=shape-unknown\n" + module(LOST)}
    )


def test_code_that_runs_passes_strict_mypy(reports):
    assert {name: found for name, found in reports.items() if name.startswith("fine_")} == {}


def test_reveal_type_shows_the_shape(reports):
    shown = [re.search(r"Literal\['(.*)'\]", note)[1] for _, note in reports["revealed"]]
    assert shown == [*REVEALED.values()]


def test_a_comment_silences_a_line(reports):
    assert reports["ignored"] == []


def test_unknown_shapes_are_reported_on_request(reports):
    [(line, message)] = reports["told"]
    assert message == (
        f'error: "np.load(path)" is not followed, so line {line + 1} is not fully checked'
        "  [shape-unknown]"
    )
    assert reports["silent"] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_documented_output_is_real(reports, page):
    lines = [f"wrong_net.py:{line}: {message}" for line, message in reports[page]]
    *shown, summary = documented(page)[1].splitlines()
    assert lines == shown
    assert summary.startswith(f"Found {len(lines)} error")


def test_large_packages_are_read_only_if_the_user_imports_them(project, reports):
    source = "import pydantic, ncet_dsl as nd\nreveal_type(pydantic.VERSION)\n"
    source += "reveal_type(nd.Builder().build().to_torch())"
    typed, skipped = project.run("-c", source).splitlines()[:2]
    assert typed.endswith('"str"') and skipped.endswith('"Any"')


def test_the_text_of_a_command_is_checked(project):
    assert "<string>:17: error: add of (4,) and (4, 6)" in project.run(
        "-c", module("vector + matrix")
    )


def write_chain(project, name, width):
    project.write(f"{name}_sizes", SIZES.format(width=width))
    project.write(f"{name}_blocks", BLOCKS.format(sizes=f"{name}_sizes"))
    project.write(f"{name}_user", USER.format(blocks=f"{name}_blocks"))
    return f"{name}_user.py"


def test_a_warm_run_sees_an_edit_in_the_body_of_another_module(project):
    assert "Success" in project.run(write_chain(project, "cached", "2 * 2"))
    assert COMPLAINT in project.run(write_chain(project, "cached", 3))
    assert "(in cached_blocks.py:9)" in project.run("cached_user.py")


def test_the_daemon_follows_edits(project):
    def check(width):
        project.write("edited_sizes", SIZES.format(width=width))
        return project.run("check", *modules, tool="mypy.dmypy")

    write_chain(project, "edited", 4)
    modules = [f"edited_{part}.py" for part in ("sizes", "blocks", "user")]
    # The check needs none of the library's types, which would take the daemon a minute to read.
    options = ["--follow-imports=skip", "--allow-subclassing-any", "--no-warn-return-any"]
    project.run("start", "--timeout", "300", "--", *options, tool="mypy.dmypy")
    try:
        assert "Success" in check(4)
        assert COMPLAINT in check("1 + 2")
        assert "Success" in check("2 * 2 * 1")
        assert COMPLAINT in check(3)
    finally:
        project.run("stop", tool="mypy.dmypy")


def test_loading_the_plugin_loads_no_array_library():
    code = "import sys, ncet_dsl.mypy_plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, timeout=120).returncode == 0


def test_the_shape_rules_load_none_of_scipys_large_parts():
    code = (
        "import sys, ncet_dsl as nd, ncet_dsl.mypy_plugin.tracing.findings;"
        "nd.conv2d, nd.max_pool2d, nd.gelu, nd.softmax, nd.layers;"
        "sys.exit('scipy.sparse' in sys.modules or 'scipy.special' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, timeout=120).returncode == 0
