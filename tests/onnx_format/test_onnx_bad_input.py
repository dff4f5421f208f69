"""Files as people have them, damaged files, and files that claim too much."""

import gzip
import pickle
import random
import tracemalloc

import numpy as np
import onnx
import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.onnx_reader.model import files
from tests.support.onnx_fuzzing import damaged, edited, seed_models
from tests.support.onnx_models import model_of, weights


def network():
    return model_of("float[N,3] x", "y = MatMul(x, w)", w=weights(3, 2))


def assert_is_network(path):
    np.testing.assert_array_equal(ni.from_onnx(path).run(np.eye(3))["y"], weights(3, 2))


def refused_cheaply(source, message):
    ni.from_onnx(network())  # so that loading modules is not counted
    tracemalloc.start()
    try:
        with pytest.raises(nd.FormatError, match=message):
            ni.from_onnx(source)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["net.onnx.gz", "réseau 1.onnx"])
def test_gzip_is_found_by_content(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(network().SerializeToString()))
    assert_is_network(str(tmp_path / name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"PK\x03\x04rest", "zip archive"),
        (pickle.dumps([1]), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"(declare-const X_0 Real)\n", "not an ONNX model"),
        (gzip.compress(network().SerializeToString())[:-12], "truncated"),
    ],
)
def test_foreign_files(tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    refused_cheaply(tmp_path / "net.onnx", message)


def test_every_truncation_says_so(tmp_path):
    content = network().SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "net.onnx").write_bytes(content[:length])
        with pytest.raises(nd.FormatError, match="truncated"):
            ni.from_onnx(tmp_path / "net.onnx")


def test_what_is_not_a_file(tmp_path):
    refused_cheaply(tmp_path / "none.onnx", "does not exist")
    refused_cheaply(tmp_path, "not a file")
    with pytest.raises(nd.ArgumentError, match="path or a ModelProto"):
        ni.from_onnx(3)


def test_a_gzip_bomb(tmp_path):
    (tmp_path / "bomb.onnx.gz").write_bytes(gzip.compress(b"\x08" * 2**24) * 256)
    refused_cheaply(tmp_path / "bomb.onnx.gz", "unpacks to more than")


def test_a_large_gzip_file_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 16)
    (tmp_path / "net.gz").write_bytes(gzip.compress(network().SerializeToString()))
    assert_is_network(tmp_path / "net.gz")


def test_a_tensor_that_claims_a_terabyte():
    model = network()
    model.graph.initializer[0].dims[:] = [2**19, 2**19]
    refused_cheaply(model, "claims shape")


@pytest.mark.parametrize(
    "body",
    [
        "c = ConstantOfShape(huge)\ny = Add(x, c)",
        "y = Expand(x, huge)",
        "y = Tile(x, huge)",
        'y = Pad<mode="edge">(x, pads)',
        "y = Resize(x, , , huge)",
        "y = MaxPool<kernel_shape=[1], pads=[0, 1000000000000]>(x)",
        "y = MaxPool<kernel_shape=[1000000], pads=[999999, 999999]>(x)",
        "y = ConvTranspose<output_shape=[1000000000000]>(x, w)",
        "c = Range(zero, many, one)\ny = Gather(x, c)",
        "s = Expand(x, tall)\nt = Transpose<perm=[1,0,2]>(s)\ny = Add(s, t)",
        "s = Expand(x, tall)\nt = Transpose<perm=[0,2,1]>(s)\ny = MatMul(s, t)",
    ],
)
def test_a_node_that_would_compute_a_terabyte(body):
    stored = {"huge": [1, 2**19, 2**19], "pads": [0, 0, 0, 0, 0, 2**40], "tall": [1, 2**19, 1]}
    stored |= {"w": weights(1, 1, 1), "zero": 0, "one": 1, "many": 2**40}
    refused_cheaply(model_of("float[1,1,1] x", body, **stored), "limit")


def test_an_operand_without_a_name():
    model = model_of("float[1,2] x", "y = Max(x, x)")
    model.graph.node[0].input.append("")
    refused_cheaply(model, "no name")


def test_an_input_that_claims_a_terabyte():
    refused_cheaply(model_of("float[1,1000000,1000000] x", "y = Relu(x)"), "limit")


@pytest.mark.parametrize(("depth", "last", "message"), [(40, "Relu", "nodes"), (2, "f.F0", "nest")])
def test_functions_that_expand_without_end(depth, last, message):
    calls = [f"f.F{level + 1}" for level in range(depth - 1)] + [last]
    header = 'opset_import: ["": 18, "f": 1]>'
    text = f"<ir_version: 9, {header} g (float[1] x) => (float[1] y) {{ y = f.F0(x) }}"
    for level, call in enumerate(calls):
        text += f'<domain: "f", {header} F{level} (a) => (c) {{ b = {call}(a)\nc = {call}(b) }}'
    refused_cheaply(onnx.parser.parse_model(text), message)


def saved_with_external_data(folder, **entries):
    folder.mkdir()
    path = folder / "net.onnx"
    onnx.save(network(), path, save_as_external_data=True, size_threshold=0, location="w.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data(tmp_path):
    path = saved_with_external_data(tmp_path / "model")
    assert_is_network(path)
    refused_cheaply(onnx.load(path, load_external_data=False), "pass the model's path")


@pytest.mark.parametrize("location", ["../other.bin", "{tmp}/other.bin", "link.bin"])
def test_external_data_outside_the_folder(tmp_path, location):
    (tmp_path / "other.bin").write_bytes(weights(3, 2).tobytes())
    path = saved_with_external_data(tmp_path / "model", location=location.format(tmp=tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "other.bin")
    refused_cheaply(path, "outside the model's folder")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "missing"),
        ({"length": str(2**40)}, "past the end"),
        ({"offset": "-4"}, "past the end"),
        ({"offset": "soon"}, "invalid"),
        ({"length": "8"}, "damaged"),
    ],
)
def test_wrong_external_data(tmp_path, entries, message):
    refused_cheaply(saved_with_external_data(tmp_path / "model", **entries), message)


@pytest.mark.parametrize("mutate", [damaged, edited])
def test_fuzzed_models_import_or_get_one_of_our_errors(tmp_path, mutate):
    generator, models, outcomes = random.Random(0), seed_models(), set()
    for _ in range(400):
        (tmp_path / "net.onnx").write_bytes(mutate(generator.choice(models), generator))
        try:
            outcomes.add(type(ni.from_onnx(tmp_path / "net.onnx")))
        except nd.NCETError as error:
            outcomes.add(type(error))
    assert {nd.Graph, nd.FormatError} <= outcomes
