"""A graph network on a fixed grid, with NumPy for the graph and a built graph as its readout."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.layers import MLP, Linear

BUSES = 5
LINES = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3)]


@dataclass(frozen=True)
class Config:
    features: int = 3
    hidden: int = 4
    layers: int = 2
    outputs: int = 2


def adjacency(count: int) -> Float[np.ndarray, "n n"]:
    matrix = np.eye(count)
    for i, j in LINES:
        matrix[i, j] = matrix[j, i] = 1.0
    scale = np.diag(1 / np.sqrt(matrix.sum(axis=1)))
    result: np.ndarray = scale @ matrix @ scale
    return result


@dataclass
class Convolution:
    matrix: Float[np.ndarray, "n n"]
    weight: Float[Ref, "i o"]

    def __call__(self, x: Float[Ref, "n i"]) -> Float[Ref, "n o"]:
        return nd.relu(nd.matmul(self.matrix, x) @ self.weight)


class Messages:
    def __init__(self, edges: Int[np.ndarray, "e 2"], width: int) -> None:
        self.source, self.target = edges.T
        self.message = Linear(2 * width, width, name="message")

    def __call__(self, x: Float[Ref, "n width"]) -> Float[Ref, "n width"]:
        pairs = nd.concat([x[self.source], x[self.target]], dim=1)
        return nd.index_add(x, 0, self.target, self.message(pairs))


def readout(width: int, outputs: int) -> nd.Graph:
    b = nd.Builder()
    return b.build(y=MLP([2 * width, 6, outputs])(b.input("pooled", (2 * width,))))


def build(cfg: Config = Config()) -> nd.Graph:
    b = nd.Builder()
    x = b.input("x", (BUSES, cfg.features))
    sizes = [cfg.features] + [cfg.hidden] * cfg.layers
    for i in range(cfg.layers):
        with b.scope(f"conv{i}"):
            x = Convolution(adjacency(BUSES), b.param("weight", (sizes[i], sizes[i + 1])))(x)
    x = Messages(np.array(LINES), cfg.hidden)(x)
    pooled = nd.concat([nd.mean(x, dim=0), nd.amax(x, dim=0)])
    y = readout(cfg.hidden, cfg.outputs)(pooled)
    return b.build(y=y * np.ones(cfg.outputs))
