import argparse
import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import layers
from ncet_import.weights import checkpoints
from tests.support.fuzzing import damaged_bytes, seeds

X = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(scope="module")
def graph():
    b = nd.Builder()
    model = layers.Sequential(
        layers.Linear(3, 4), layers.BatchNorm(4), nd.relu, layers.Linear(4, 2)
    )
    return b.build(y=model(b.input("x", (3,))))


@pytest.fixture
def module():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    model(torch.randn(8, 3))
    return model.eval()


def assert_same(graph, module):
    expected = module.double()(torch.tensor(X)).detach().numpy()
    np.testing.assert_allclose(graph.run(X)["y"], expected, atol=1e-12)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def save_npz(state, path):
    with path.open("wb") as file:
        np.savez(file, **{name: value.numpy() for name, value in state.items()})


def save_legacy(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)


WRITERS = {"w.pt": torch.save, "w.pth": save_legacy, "w.safetensors": save_file, "w.npz": save_npz}
FORMS = [
    lambda m: m,
    lambda m: m.state_dict(),
    lambda m: nn.DataParallel(m),
    lambda m: {"state_dict": prefixed("module.", m.state_dict()), "epoch": 3},
    lambda m: {"model": prefixed("_orig_mod.module.", m.state_dict()), "optimizer": {}},
    lambda m: {name: value.tolist() for name, value in m.state_dict().items()},
    lambda m: m.half().state_dict(),
    lambda m: m.bfloat16().state_dict(),
]


@pytest.mark.parametrize("form", FORMS)
def test_weights_in_memory(graph, module, form):
    before = graph.run(X)["y"]
    assert_same(ni.load_weights(graph, form(module)), module)
    assert (graph.run(X)["y"] == before).all()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_files(graph, module, tmp_path, name, dtype):
    WRITERS[name](module.to(dtype).state_dict(), tmp_path / name)
    assert_same(ni.load_weights(graph, str(tmp_path / name)), module)


def test_a_training_checkpoint(graph, module, tmp_path):
    extras = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.9), "losses": np.ones(3)}
    optimizer = torch.optim.SGD(module.parameters()).state_dict()
    state = {"model_state_dict": module.state_dict(), "optimizer": optimizer, **extras}
    torch.save(state, tmp_path / "last.ckpt")
    assert_same(ni.load_weights(graph, tmp_path / "last.ckpt"), module)


def test_later_training_does_not_reach_the_graph(graph, module):
    loaded = ni.load_weights(graph, module.double())
    before = loaded.run(X)["y"]
    module[0].weight.data += 1
    assert (loaded.run(X)["y"] == before).all()


def test_renaming_by_name_and_by_prefix(graph, module):
    state = prefixed("net.", module.state_dict())
    state["head_bias"] = state.pop("net.3.bias")
    assert_same(ni.load_weights(graph, state, rename={"net": "", "head_bias": "3.bias"}), module)
    with pytest.raises(nd.WeightsError, match="both"):
        ni.load_weights(graph, module, rename={"0": "3"})


def test_one_error_lists_every_problem(graph, module):
    state = module.state_dict()
    state["0.weigth"] = state.pop("0.weight")
    state["3.weight"] = state["3.weight"].T
    state["3.bias"] = torch.tensor([0, torch.nan])
    state["0.bias"] = "text"
    with pytest.raises(nd.WeightsError) as caught:
        ni.load_weights(graph, state)
    for line in (
        "missing: '0.weight'. Did you mean '0.weigth'?",
        "unexpected: '0.weigth'. Did you mean '0.weight'?",
        "misshapen: '3.weight' is (4, 2), but the graph has (2, 4). Its transpose would fit.",
        "not finite: '3.bias'",
        "unreadable: '0.bias'",
    ):
        assert line in str(caught.value)


def test_a_partial_load_must_be_asked_for_and_must_match_something(graph):
    loaded = ni.load_weights(graph, {"3.bias": [1, 2], "other": 0}, strict=False)
    assert loaded.parameters["3.bias"].tolist() == [1, 2]
    assert (loaded.parameters["0.weight"] == graph.parameters["0.weight"]).all()
    with pytest.raises(nd.WeightsError, match="missing"):
        ni.load_weights(graph, {"other": 0}, strict=False)


def test_a_pruned_graph_takes_no_new_weights(graph, module):
    with pytest.raises(nd.WeightsError, match="pruned"):
        ni.load_weights(replace(graph, domain={"x": nd.Bounds(np.zeros(3), 1)}), module)


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_file_runs_code(graph, module, tmp_path):
    marker = tmp_path / "marker"
    torch.save({"0.weight": MakesAFile(marker)}, tmp_path / "a.pt")
    save_legacy({"0.weight": MakesAFile(marker)}, tmp_path / "b.pt")
    np.savez(tmp_path / "c.npz", w=np.array([MakesAFile(marker)]))
    torch.save(module, tmp_path / "d.pt")
    for name in ("a.pt", "b.pt", "c.npz", "d.pt"):
        with pytest.raises(nd.FormatError, match="pickled objects"):
            ni.load_weights(graph, tmp_path / name)
    assert not marker.exists()


def test_claims_of_huge_sizes_are_refused(graph, module, tmp_path, monkeypatch):
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (1 << 37,)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(tmp_path / "claim.npz", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    with pytest.raises(nd.FormatError, match="claims shape"):
        ni.load_weights(graph, tmp_path / "claim.npz")
    np.savez_compressed(tmp_path / "bomb.npz", w=np.zeros(100 << 20, np.uint8))
    with pytest.raises(nd.FormatError, match="inflates"):
        ni.load_weights(graph, tmp_path / "bomb.npz")
    torch.save(module.state_dict() | {"0.bias": torch.zeros(1).expand(1 << 40)}, tmp_path / "a.pt")
    with pytest.raises(nd.WeightsError, match="misshapen"):
        ni.load_weights(graph, tmp_path / "a.pt")
    monkeypatch.setattr(checkpoints, "MAX_CHECKPOINT_BYTES", 100)
    with pytest.raises(nd.FormatError, match="over the limit"):
        ni.load_weights(graph, tmp_path / "a.pt")


def test_lists_that_repeat_one_another_are_not_expanded(graph, module, tmp_path):
    nested = [0.0]
    for _ in range(12):
        nested = [nested] * 10
    torch.save(module.state_dict() | {"0.bias": nested}, tmp_path / "a.pt")
    with pytest.raises(nd.WeightsError, match=r"misshapen: '0\.bias'"):
        ni.load_weights(graph, tmp_path / "a.pt")


@pytest.mark.parametrize("name", WRITERS)
def test_damaged_files_give_a_graph_or_our_error(graph, module, tmp_path, name):
    path = tmp_path / name
    WRITERS[name](module.state_dict(), path)
    clean, expected, refused = path.read_bytes(), ni.load_weights(graph, path).run(X)["y"], 0
    for rng in seeds(60):
        path.write_bytes(damaged_bytes(rng, clean))
        try:
            loaded = ni.load_weights(graph, path)
        except nd.NCETError:
            refused += 1
            continue
        if name in ("w.pt", "w.npz"):  # the others have no checksums
            assert (loaded.run(X)["y"] == expected).all()
    assert refused > 10


def test_rename_takes_a_function(graph, module):
    state = prefixed("module.backbone/", module.state_dict()) | {"aux.weight": torch.ones(2)}
    loaded = ni.load_weights(graph, state, rename=lambda name: name.partition("/")[2] or None)
    assert_same(loaded, module)
    with pytest.raises(nd.WeightsError, match="would be loaded as 'same'"):
        ni.load_weights(graph, state, rename=lambda name: "same")
    with pytest.raises(nd.ArgumentError, match="a string or None"):
        ni.load_weights(graph, state, rename=len)


def test_a_second_name_of_a_tied_weight_is_no_surprise(graph, module):
    module[2].tied = module[0].weight
    assert_same(ni.load_weights(graph, module.state_dict()), module)
    module[2].tied = nn.Parameter(module[0].weight.clone())
    with pytest.raises(nd.WeightsError, match=r"unexpected: '2\.tied'"):
        ni.load_weights(graph, module)
