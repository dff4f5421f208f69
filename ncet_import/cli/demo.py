"""`ncet-dsl demo`: the library's main job on two small networks."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from jaxtyping import Float

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import Ref
from ncet_import.cli.bounds import outward
from ncet_import.cli.reports import Exit, Report, show

if TYPE_CHECKING:
    import torch

Say: TypeAlias = Callable[[object], None]

_TRAINING_STEPS = 400
_REPLAY_TOLERANCE = 1e-4
"""The module runs in float32, and the graph in float64."""


def run(options: Namespace) -> Report:
    def say(text: object) -> None:
        if not options.json:
            show(str(text))

    written = _write_and_verify(say)
    module = _trained(say)
    graph, box = ni.from_torch(module, (2,)), nd.Bounds(-1.0, 1.0)
    _say_block(say, graph)
    data: dict[str, Any] = {"written": written, "bounds": _bound(graph, box, say)}
    data |= _solve_and_replay(graph, box, module, say)
    if data["status"] == "optimal" and abs(data["value"] - data["replayed"]) <= _REPLAY_TOLERANCE:
        return Report("\nThe MILP's proven optimum is the PyTorch module's output.", data)
    return Report("\nThe optimum was not proven, or the module disagrees.", data, Exit.FAILED)


def _say_block(say: Say, value: object) -> None:
    say(indent(str(value), "   "))


@nd.typed
def _residual(x: Float[Ref, "c h w"], kernel: Float[Ref, "c c 3 3"]) -> Float[Ref, "c h w"]:
    return nd.relu(x + nd.conv2d(x, kernel, padding=1))


def _write_and_verify(say: Say) -> dict[str, Any]:
    say("1. Write a network. Its shapes are checked as it is built.")
    b = nd.Builder()
    features = _residual(b.input("image", (2, 4, 4)), b.param("block.weight", (2, 2, 3, 3)))
    pooled = nd.flatten(nd.max_pool2d(features, 2))
    graph = b.build(scores=nd.linear(pooled, b.param("head.weight", (3, 8))))
    _say_block(say, graph)
    image, radius = np.random.default_rng(0).random((2, 4, 4)), 0.01
    verdict = nd.verify(graph, nd.local_robustness(graph, image, radius))
    _say_block(say, f"Its class stays the same within {radius} of a sample image: {verdict}")
    return {"radius": radius, "status": verdict.status}


def _trained(say: Say) -> "torch.nn.Module":
    say("\n2. Train a PyTorch module on sin(3 x0) cos(2 x1) + x0 / 2, and import it.")
    import torch
    from torch import nn

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 1)
        module, x = nn.Sequential(*layers), 2 * torch.rand(256, 2) - 1
    target = torch.sin(3 * x[:, :1]) * torch.cos(2 * x[:, 1:]) + x[:, :1] / 2
    optimizer = torch.optim.Adam(module.parameters(), lr=0.02)
    for _ in range(_TRAINING_STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(module(x), target)
        torch.autograd.backward(loss)
        optimizer.step()
    _say_block(say, f"mean squared error after {_TRAINING_STEPS} steps: {loss.item():.2g}")
    return module.eval()


def _bound(graph: nd.Graph, box: nd.Bounds, say: Say) -> dict[str, Any]:
    say("\n3. Bound its output for all inputs in [-1, 1] x [-1, 1].")
    found = {}
    for method in ("ibp", "crown", "alpha-crown", "lp"):
        bounds = nd.propagate_bounds(graph, box, method=method)[graph.output_names[0]]
        _say_block(say, f"{method:12} [{', '.join(outward(bounds))}]")
        found[method] = {"lower": bounds.lower.item(), "upper": bounds.upper.item()}
    return found


def _solve_and_replay(
    graph: nd.Graph, box: nd.Bounds, module: "torch.nn.Module", say: Say
) -> dict[str, Any]:
    import cvxpy as cp
    import torch

    say("\n4. Encode it exactly, as CVXPY constraints.")
    encoding = nd.form_milp(graph, box)
    _say_block(say, encoding.summary())
    say("\n5. Maximise its output, and replay the optimum through the PyTorch module.")
    result = nd.solve(
        cp.Problem(cp.Maximize(encoding.outputs[0][0]), encoding.constraints), encoding
    )
    data = {"milp": asdict(encoding.stats), "status": result.status, "bound": result.bound}
    if result.inputs is None:
        _say_block(say, f"{result.status}: {result.reason}")
        return data
    point = result.inputs[graph.input_names[0]]
    replayed = module(torch.tensor(point[None], dtype=torch.float32)).item()
    _say_block(say, f"MILP     {result.value:.6f} at x = {point.round(4)}: {result.status}")
    _say_block(say, f"PyTorch  {replayed:.6f}")
    return data | {"value": result.value, "input": point, "replayed": replayed}
