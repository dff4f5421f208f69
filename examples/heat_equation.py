"""Bound the residual of a physics-informed network, and with it the network's error.

Run it with `python -m examples.heat_equation`. The network solves `u_t = k u_xx` for `x` and `t`
from 0 to 1, starting at `sin(pi x)` with both ends held at 0. It meets those conditions by
construction, so by the maximum principle its error is at most its largest residual.
"""

from typing import Final

import numpy as np
import torch

import ncet_dsl as nd
import ncet_import as ni

DIFFUSIVITY: Final = 0.1


def build() -> nd.Graph:
    """The untrained temperature and its residual."""
    b = nd.Builder(seed=0)
    x, t = b.input("x", ()), b.input("t", ())
    network = nd.layers.MLP([2, 12, 1], nd.tanh)
    u = nd.sin(np.pi * x) + t * x * (1 - x) * network(nd.stack([2 * x - 1, 2 * t - 1]))[0]
    residual = nd.grad(u, t) - DIFFUSIVITY * nd.grad(nd.grad(u, x), x)
    return b.build(u=u, residual=residual)


def grid(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`x` and `t` at the points of a square grid."""
    axis = torch.linspace(0, 1, count, dtype=torch.float64)
    return axis.repeat(count), axis.repeat_interleave(count)


def train(graph: nd.Graph) -> nd.Graph:
    """Weights with a small residual on a coarse grid."""
    module, points = graph.to_torch(), grid(12)
    optimizer = torch.optim.LBFGS(module.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        module.zero_grad()
        mean_square: torch.Tensor = module(*points)[1].square().mean()
        torch.autograd.backward(mean_square)
        return mean_square.detach()

    optimizer.step(loss)
    return ni.load_weights(graph, module.state_dict())


def main() -> None:
    """Train, bound the residual over the whole square, and compare with the known solution."""
    graph, box = train(build()), {"x": (0, 1), "t": (0, 1)}
    highest, lowest = (
        search(graph, box, {"residual": 1}, relative_gap=0.2)
        for search in (nd.maximize, nd.minimize)
    )
    x, t = (axis.numpy() for axis in grid(101))
    sampled = graph.run(x, t)
    error = sampled["u"] - np.sin(np.pi * x) * np.exp(-DIFFUSIVITY * np.pi**2 * t)
    print(f"proven limit of the residual and the error: {max(highest.bound, -lowest.bound):.3g}")
    print(f"largest residual at {len(x)} points: {np.abs(sampled['residual']).max():.3g}")
    print(f"largest error at those points: {np.abs(error).max():.3g}")


if __name__ == "__main__":
    main()
