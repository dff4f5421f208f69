import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl import ops
from ncet_dsl.ir.lowering import lower
from tests.support.every_operator import SAMPLE, checksums, every_operator
from tests.support.fuzzing import damaged_bytes, seeds
from tests.support.operator_table import SPECIMENS, specimen

DATA = Path(__file__).parent / "data"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.ncet"


def small():
    b = nd.Builder()
    y = nd.conv2d(b.input("x", (1, 4, 4)), b.param("k", (1, 1, 3, 3)), padding=1)
    return b.build(y=nd.max_pool2d(y, 3, 1, 1))


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Apply `change(manifest, members)` to an archive."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    change(manifest, members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in ({"manifest.json": json.dumps(manifest)} | members).items():
            archive.writestr(name, data)


def test_every_operator_comes_back_the_same(path):
    graph = every_operator()
    ours = {k for k, op in ops.registry().items() if op.__module__.startswith("ncet_dsl.")}
    assert {node.operator.kind for node in graph.nodes} == ours
    nd.save(graph, path)
    first, loaded = path.read_bytes(), nd.load(path)
    assert loaded.nodes == graph.nodes and loaded.outputs == graph.outputs
    assert loaded.parameters.buffers == {"block.shift"} and loaded.source_dtype == "float32"
    assert (loaded.domain["x"].lower == -1).all() and checksums(loaded) == checksums(graph)
    nd.save(loaded, path)
    assert path.read_bytes() == first


def test_a_version_1_file_still_loads():
    expected = json.loads((DATA / "version_1.json").read_text())
    assert checksums(nd.load(DATA / "version_1.ncet")) == pytest.approx(expected, abs=1e-10)


def test_weights_and_names_come_back_bit_for_bit(path):
    weights, name = np.array([[-0.0, 5e-324], [1.7e308, np.pi]]).T, '../"é"\n<w>'
    b = nd.Builder()
    second, first = b.input("z", (2,)), b.input("a", ())
    nd.save(b.build(y=second * b.param(name, (2, 2), value=weights), x=-first), path)
    loaded = nd.load(path)
    assert loaded.parameters[name].tobytes() == weights.tobytes()
    assert (loaded.input_names, loaded.output_names) == (("z", "a"), ("y", "x"))


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(nd.FormatError, match="No space left"):
        nd.save(small(), path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_an_archive_that_was_zipped_again_loads(path):
    nd.save(small(), path)
    rewrite(path, lambda *_: None, zipfile.ZIP_DEFLATED)
    assert (nd.load(path).parameters["k"] == small().parameters["k"]).all()


def node(manifest, operator):
    return next(node for node in manifest["nodes"] if node["operator"] == operator)


def attributes(operator, **values):
    return lambda manifest, _: node(manifest, operator)["attributes"].update(values)


BIG = 10**7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, _: m.update(version=2), "version 2.*upgrade"),
        (lambda m, _: m.update(format="other"), "not an ncet-dsl archive"),
        (lambda m, _: m.pop("outputs"), "damaged: Field required at outputs"),
        (lambda m, _: m.update(outputs=dict.fromkeys(range(5000))), "string at outputs.0"),
        (lambda m, _: m.update(dict.fromkeys(range(5000))), "too many fields"),
        (attributes("conv", stride=[None] * 5000), "5,000 entries are wrong"),
        (lambda m, files: files.update({"manifest.json": "[]," * 3_000_000}), "4,000,000 values"),
        (lambda m, _: m["arrays"][0].update(shape=[1 << 37]), "array 0 has 72 bytes"),
        (lambda m, _: m["arrays"][0].update(dtype="|O"), "dtype"),
        (lambda m, _: m["parameters"].update(j=m["parameters"]["k"]), "exactly once"),
        (lambda m, files: files.clear(), "arrays/0"),
        (lambda m, files: files.update({"arrays/0": np.full(9, np.nan).tobytes()}), "not finite"),
        (lambda m, files: files.update({"arrays/0": bytes(40 << 20)}), "inflates"),
        (lambda m, files: files.update({"manifest.json": "[" * 100_000}), "damaged"),
        (lambda m, _: m["nodes"].reverse(), "not an earlier node"),
        (lambda m, _: node(m, "conv").update(operator="os.system"), "'os.system'.*is unknown"),
        (lambda m, _: node(m, "conv").update(shape=[1, 5, 5]), "declared with shape"),
        (lambda m, _: node(m, "input").update(shape=[1, 10**6, 10**6]), "max_elements"),
        (attributes("conv", groups="many"), "wrong attribute"),
        (attributes("conv", colour=1), "wrong attribute: 'colour'"),
        (attributes("conv", stride=[10**30, 1]), "max_elements"),
        (attributes("conv", stride=[BIG, BIG], padding=[[0, 3 * BIG]] * 2), "max_elements"),
        (attributes("max_pool", padding=[[BIG, BIG]] * 2, kernel=[BIG, BIG]), "max_elements"),
    ],
)
def test_a_damaged_oversized_or_newer_file_gets_a_clear_error(path, change, message):
    nd.save(small(), path)
    rewrite(path, change, zipfile.ZIP_DEFLATED)
    with pytest.raises((nd.FormatError, nd.UnsupportedOperatorError), match=f"net.ncet.*{message}"):
        nd.load(path)


def test_the_limits_are_options(path):
    b = nd.Builder()
    nd.save(b.build(y=nd.relu(b.input("x", (1 << 26,)))), path)
    with pytest.raises(nd.FormatError, match="max_elements=33,554,432"):
        nd.load(path)
    assert nd.load(path, max_elements=1 << 26).input_shapes == {"x": (1 << 26,)}
    with pytest.raises(nd.FormatError, match="max_bytes=100"):
        nd.load(path, max_bytes=100)


def test_a_box_of_nan_would_allow_any_input_so_it_is_refused(path):
    nd.save(replace(small(), domain={"x": nd.Bounds(np.full((1, 4, 4), np.nan), 1)}), path)
    with pytest.raises(nd.FormatError, match="box"):
        nd.load(path)


def test_other_files_are_refused(path):
    with pytest.raises(nd.FormatError, match="No such file"):
        nd.load(path)
    path.write_text("hello")
    with pytest.raises(nd.FormatError, match="not an ncet-dsl archive"):
        nd.load(path)


def test_damaged_bytes_never_change_the_graph(path):
    graph = small()
    nd.save(graph, path)
    clean, refused = path.read_bytes(), 0
    for rng in seeds(300):
        path.write_bytes(damaged_bytes(rng, clean))
        try:
            loaded = nd.load(path)
        except nd.FormatError:
            refused += 1
            continue
        assert loaded.nodes == graph.nodes
        assert (loaded.parameters["k"] == graph.parameters["k"]).all()
    assert refused > 200


def places(value):
    """Every container inside a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


ODD_VALUES = [-2, -1, 0, 1, 2, 3, 5, 10**6, 10**30, 0.5, float("nan"), None, True, "x", [], [1], {}]


def test_a_changed_manifest_gives_a_consistent_graph_or_our_error(path):
    graphs, accepted = [specimen(label) for label in SPECIMENS], 0
    for rng in seeds(400):

        def change(manifest, _, rng=rng):
            last = manifest["nodes"][-1]
            container, key = rng.choice(list(places(last["attributes"] or manifest)))
            if rng.random() < 0.1:
                last["operator"] = rng.choice(sorted(ops.registry()))
            elif rng.random() < 0.1:
                del container[key]
            else:
                container[key] = rng.choice(ODD_VALUES)

        nd.save(rng.choice(graphs), path)
        rewrite(path, change)
        try:
            graph = nd.load(path)
            with np.errstate(all="ignore"):
                (name,), program = graph.output_names, lower(graph)
                value = graph.run(SAMPLE)[name]
        except nd.NCETError:
            continue
        accepted += 1
        assert value.shape == graph.output_shapes[name] and program.output_size == value.size
        if np.isfinite(value).all():
            bounds = nd.propagate_bounds(graph, (SAMPLE, SAMPLE), method="ibp")[name]
            rounding = 1e-12 * abs(value).max()  # of `run`, with attributes as large as 1e30
            assert nd.Bounds(bounds.lower - rounding, bounds.upper + rounding).contains(value)
    assert accepted > 30
