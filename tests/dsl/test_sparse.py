"""Sparse constant matrices give the dense results, and stay sparse."""

import io
import tracemalloc
import zipfile

import numpy as np
import onnxruntime
import pytest
import scipy.sparse as sp
import torch

import ncet_dsl as nd

DENSE = np.array([[0, 2, 0, -1], [0, 0, 0, 0], [3, 0, 0, 0], [1, -2, 4, 5], [0, 1, 1, 0.5]])
FORMS = [sp.csr_array, sp.coo_matrix, sp.dia_array, lambda a: torch.tensor(a).to_sparse()]
USES = {
    "left": lambda b, a, x: a @ x,
    "vector": lambda b, a, x: nd.matmul(a, x[0, 0]),
    "right": lambda b, a, x: x @ b.const(a).T.t().mT,
    "linear": lambda b, a, x: nd.linear(x, a, DENSE[:, 0]),
    "const": lambda b, a, x: b.const(a) @ x + b.const(a),
}
SAMPLES = np.random.default_rng(0).normal(size=(3, 2, 4, 4))


def built(use, matrix):
    b = nd.Builder()
    return b.build(y=USES[use](b, matrix, b.input("x", (2, 4, 4))))


def in_onnxruntime(graph, samples, folder):
    nd.to_onnx(graph, folder / "net.onnx")
    session = onnxruntime.InferenceSession(folder / "net.onnx")
    dtype = np.float32 if "float" in session.get_inputs()[0].type else np.float64
    return session.run(None, {"x": samples.astype(dtype)})[0]


@pytest.mark.parametrize("use", USES)
def test_a_sparse_matrix_means_the_dense_one(use, tmp_path):
    dense = built(use, DENSE)
    expected = dense.run(SAMPLES)["y"]
    for form in FORMS:
        graph = built(use, form(DENSE))
        assert "sparse_linear" in [node.operator.kind for node in graph.nodes]
        np.testing.assert_allclose(graph.run(SAMPLES)["y"], expected)
    np.testing.assert_allclose(in_onnxruntime(graph, SAMPLES, tmp_path), expected, atol=1e-5)
    box = (SAMPLES[0] - 1, SAMPLES[0] + 1)
    bounds = [tuple(nd.propagate_bounds(g, box)["y"]) for g in (graph, dense)]
    np.testing.assert_allclose(*bounds, atol=1e-9)
    x = torch.tensor(SAMPLES, requires_grad=True)
    lower = [nd.differentiable_bounds(g.to_torch(), (x - 1, x + 1))[0] for g in (graph, dense)]
    torch.testing.assert_close(*lower)
    torch.testing.assert_close(*(torch.autograd.grad(end.square().sum(), x) for end in lower))


def test_a_matrix_that_no_memory_holds_dense_goes_the_whole_way(tmp_path):
    size = 50_000  # 20 GB
    matrix = sp.diags_array([1.0, -1.0], offsets=[0, 1], shape=(size, size))
    x = np.random.default_rng(0).normal(size=(1, size))
    tracemalloc.start()
    b = nd.Builder()
    nd.save(b.build(y=matrix @ b.input("x", (size,))), tmp_path / "net.ncet")
    graph = nd.load(tmp_path / "net.ncet")
    np.testing.assert_allclose(graph.run(x)["y"], (matrix @ x.T).T)
    np.testing.assert_allclose(nd.propagate_bounds(graph, (0, 1), method="ibp")["y"].upper, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    np.testing.assert_allclose(in_onnxruntime(graph, x, tmp_path), (matrix @ x.T).T, atol=1e-5)
    assert (tmp_path / "net.onnx").stat().st_size < 5e6
    with pytest.raises(nd.ResourceLimitError, match="too large to make dense"):
        b.const(matrix) + 1


def test_a_maximum_over_a_sparse_layer_is_the_dense_one():
    def best(matrix):
        b = nd.Builder()
        graph = b.build(y=nd.relu(matrix @ b.input("x", (4,)) - 1))
        return nd.maximize(graph, (-1, 1), [1, 1, -2, -1, 1]).value

    assert best(sp.csr_array(DENSE)) == pytest.approx(best(DENSE), abs=1e-3)


def test_mistakes_read_as_for_a_dense_matrix():
    x, matrix = nd.Builder().input("x", (5,)), sp.csr_array(DENSE)
    with pytest.raises(nd.ShapeError, match="is the weight transposed"):
        nd.linear(x, matrix)
    with pytest.raises(nd.ExactnessContractError, match="not finite"):
        x @ (matrix * np.inf)
    with pytest.raises(nd.ExactnessContractError):  # SciPy means a product by this `*`
        sp.csr_matrix(DENSE.T) * x


@pytest.mark.parametrize(("member", "number"), [(1, 4), (1, -1), (1, 3), (2, 1)])
def test_an_archive_with_damaged_indices_is_refused(member, number, tmp_path):
    path = tmp_path / "net.ncet"
    nd.save(built("left", sp.csr_array(DENSE)), path)
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            start = np.int64(number).tobytes() if name == f"arrays/{member}" else b""
            new.writestr(name, start + old.read(name)[len(start) :])
    with pytest.raises(nd.FormatError, match="CSR form"):
        nd.load(path)
