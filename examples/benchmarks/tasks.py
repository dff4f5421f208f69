"""The tasks that a data folder lists, and the small ones that warm a tool up."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

VERDICTS = {"sat": "violated", "unsat": "holds"}


@dataclass(frozen=True)
class Maximization:
    """Maximise ``c . output`` over ``lower <= input <= upper``. The arrays are flat."""

    name: str
    network: Path
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    c: NDArray[np.float64]


@dataclass(frozen=True)
class Instance:
    """Decide whether an input reaches the unsafe set of a VNN-LIB file."""

    name: str
    network: Path
    unsafe_set: Path


def read_maximizations(folder: Path) -> tuple[list[Maximization], dict[str, float]]:
    """Read ``optimize.csv``: the tasks, and apart from them their best known values."""
    tasks, best_known = [], {}
    for row in _rows(folder / "optimize.csv"):
        with np.load(folder / row["box"]) as box:
            lower, upper, c = (box[key].astype(np.float64) for key in ("lower", "upper", "c"))
        tasks.append(Maximization(row["name"], folder / row["onnx"], lower, upper, c))
        best_known[row["name"]] = float(row["best_known"])
    return tasks, best_known


def read_reference_bounds(folder: Path) -> dict[str, dict[str, float]]:
    """Read ``bounds.csv``: each task's figures by column. One that is missing is NaN."""
    return {
        row.pop("name"): {column: float(cell or "nan") for column, cell in row.items()}
        for row in _rows(folder / "bounds.csv")
    }


def read_instances(folder: Path) -> tuple[list[Instance], dict[str, str]]:
    """Read ``verify.csv``: instances named ``family/network/property``, and their verdicts."""
    instances, expected = [], {}
    for row in _rows(folder / "verify.csv"):
        name = _instance_name(row)
        instances.append(Instance(name, folder / row["onnx"], folder / row["vnnlib"]))
        expected[name] = VERDICTS[row["expected"].lower()]
    return instances, expected


def read_winner_seconds(folder: Path) -> dict[str, float | None]:
    """From ``verify.csv``, the winner's seconds on one core, or None where it did not decide."""
    return {
        _instance_name(row): float(row["winner_cpu_s"]) if row["winner_cpu_s"] else None
        for row in _rows(folder / "verify.csv")
    }


def _instance_name(row: dict[str, str]) -> str:
    network = Path(row["onnx"])
    return f"{network.parts[0]}/{network.stem}/{Path(row['vnnlib']).stem}"


def small_maximization(scratch: Path) -> Maximization:
    """Write a task that takes a few binaries and a few milliseconds."""
    ones = np.ones(2)
    return Maximization("warm-up", _small_network(scratch), -ones, ones, np.array([1.0, -1.0]))


def small_instance(scratch: Path) -> Instance:
    """Write an instance whose property holds."""
    lines = [f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1")]
    lines += [f"(assert ({limit}))" for i in (0, 1) for limit in (f">= X_{i} -1", f"<= X_{i} 1")]
    unsafe_set = scratch / "small.vnnlib"
    unsafe_set.write_text("\n".join([*lines, "(assert (>= Y_0 2.5))", ""]), encoding="utf-8")
    return Instance("warm-up", _small_network(scratch), unsafe_set)


def _rows(path: Path) -> list[dict[str, str]]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines)]
    header, *body = [row for row in rows if any(row)] or [[]]
    return [dict(zip(header, row, strict=False)) for row in body]


def _small_network(scratch: Path) -> Path:
    helper = onnx.helper
    weights = {"w": [[1, 1], [1, -1]], "b": [0, 0]}
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "w", "b"], ["z"], transB=1),
            helper.make_node("Relu", ["z"], ["h"]),
            helper.make_node("Gemm", ["h", "w", "b"], ["y"], transB=1),
        ],
        "small",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 2])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 2])],
        [onnx.numpy_helper.from_array(np.array(v, np.float32), k) for k, v in weights.items()],
    )
    path = scratch / "small.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8),
        path,
    )
    return path
