"""`reveal_type`, the cache, the daemon, and the output that the documentation shows."""

import re
import subprocess
import sys

import pytest

from tests.support.static_checking import ROOT, module

REVEALED = {
    "image": "3 8 8",
    "nd.max_pool2d(x, 2)": "c h//2 w//2",
    "nd.conv2d(x, b.param('k', (5, x.shape[0], 3, 3)))": "5 h-2 w-2",
    "nd.flatten(x)": "c*h*w",
    "nd.linear(y, matrix)": "*batch 4",
    "nd.sum(y, 0)": "...",
    "b.param('w', (n, 3))": "_ 3",
    "nd.linear(z, matrix)": "... 4",
    "MLP([4, 8, 2])(vector)": "2",
    "image + np.ones(8)": "...",
}

LIBRARY = """
def dense(x: Float[Ref, "*batch i"], w: Float[Ref, "o i"]) -> Float[Ref, "*batch o"]:
    return nd.linear(x, w)
weight = b.param("w", (5, {width}))
"""
USER = "import {library} as lib\nlib.dense(lib.vector, lib.weight)\n"
COMPLAINT = 'argument "w" of "dense" has shape (5, 3), but is annotated "o i": i is 4 here, not 3'


def test_reveal_type_shows_the_shape(project):
    body = 'def f(x: Float[Ref, "c h w"], y: Float[Ref, "*batch 6"], z: Float[Ref, "... 6"],'
    body += " n: int) -> None:\n" + "".join(f"    reveal_type({code})\n" for code in REVEALED)
    notes = project.check({"revealed": module(body)})["revealed"]
    assert [re.search(r"Literal\['(.*)'\]", note)[1] for _, note in notes] == [*REVEALED.values()]


def test_shapes_survive_the_cache(project):
    project.check({"cached": module(LIBRARY.format(width=3))})
    project.write("caller", USER.format(library="cached"))
    assert COMPLAINT in project.run("caller.py")
    project.write("cached", module(LIBRARY.format(width="2 * 2")))
    assert "Success" in project.run("caller.py")


def test_the_daemon_follows_edits(project):
    def check(width, returned="nd.linear(x, w)"):
        source = LIBRARY.format(width=width).replace("nd.linear(x, w)", returned)
        project.write("edited", module(source))
        return project.run("check", "watcher.py", tool="mypy.dmypy")

    project.write("watcher", USER.format(library="edited"))
    project.run("start", "--timeout", "300", tool="mypy.dmypy")
    try:
        assert "Success" in check(4)
        assert COMPLAINT in check("1 + 2")
        assert "the returned value has shape (*batch, i)" in check(4, returned="x")
        assert "Success" in check(4)
    finally:
        project.run("stop", tool="mypy.dmypy")


def test_loading_the_plugin_loads_no_array_library():
    code = "import sys, ncet_dsl.mypy_plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, timeout=120).returncode == 0


@pytest.mark.parametrize("page", ["README.md", "docs/guides/check-shapes.md"])
def test_the_documented_output_is_real(project, page):
    text = (ROOT / page).read_text()
    source = re.search(r"```py\w*\n(# wrong_net\.py\n.*?)```", text, re.DOTALL)[1]
    shown = re.search(r"```\w+\n\$ mypy wrong_net\.py\n(.*?)```", text, re.DOTALL)[1]
    project.write("wrong_net", source)
    assert project.run("wrong_net.py") == shown


def test_the_shape_rules_load_none_of_scipys_large_parts():
    code = (
        "import sys, ncet_dsl as nd, ncet_dsl.mypy_plugin.dry_run;"
        "nd.conv2d, nd.max_pool2d, nd.gelu, nd.softmax, nd.layers;"
        "sys.exit('scipy.sparse' in sys.modules or 'scipy.special' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, timeout=120).returncode == 0
