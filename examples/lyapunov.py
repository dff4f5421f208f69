"""Prove that a neural controller swings a pendulum back up, in continuous time.

Run it with `python -m examples.lyapunov`. A controller and a Lyapunov function `V` are trained
together. The proof then shows that `V` falls along every motion between two of its levels.
"""

from typing import Final

import numpy as np
import torch
from jaxtyping import Float

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import Ref
from ncet_dsl.layers import Linear, Sequential

LIMITS: Final = np.array([1.5, 1.5])
"""The largest angle from upright, in radians, and the largest angular speed."""
MOST_TORQUE: Final = 3.0
FRICTION: Final = 0.1
LEAST_CURVATURE: Final = 0.5
"""`V` is at least this times the squared distance from upright."""
TARGET: Final = 0.05
"""The distance from upright that every motion is shown to reach, and then to stay within."""
DECAY: Final = 0.1


def network(outputs: int) -> nd.Module:
    """A network of the state. Without biases, it is zero when the pendulum is upright and still."""
    return Sequential(Linear(2, 16, bias=False), nd.tanh, Linear(16, outputs, bias=False))


class ControlledPendulum(nd.Module):
    """Gives `V` and its rate of change along the motion."""

    def __init__(self) -> None:
        super().__init__()
        self.controller, self.features = network(outputs=1), network(outputs=2)

    def forward(self, state: Float[Ref, "2"]) -> tuple[Ref, Ref]:
        angle, speed = state[0], state[1]
        torque = MOST_TORQUE * nd.tanh(self.controller(state)[0])
        motion = nd.stack([speed, nd.sin(angle) - FRICTION * speed + torque])
        value = LEAST_CURVATURE * nd.sum(state**2) + nd.sum(self.features(state) ** 2)
        return value, nd.jvp(value, state, motion)


def build() -> nd.Graph:
    """The untrained networks."""
    b = nd.Builder(seed=0)
    value, rate = ControlledPendulum()(b.input("state", (2,)))
    return b.build(value=value, rate=rate)


def train(graph: nd.Graph) -> nd.Graph:
    """Weights with which `V` falls at sampled states, faster than the proof asks."""
    module, random = graph.to_torch(), np.random.default_rng(0)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.02)
    for _ in range(100):
        states = LIMITS * random.uniform(-1, 1, (256, 2)) * random.uniform(0.05, 1, (256, 1))
        value, rate = module(torch.tensor(states))
        optimizer.zero_grad()
        torch.relu(rate / value + 5 * DECAY).mean().backward()
        optimizer.step()
    return ni.load_weights(graph, module.state_dict())


def least_on_the_edges(graph: nd.Graph) -> float:
    """A proven lower bound of `V` on the edges of the box. No motion below it can leave the box."""
    bounds = []
    for axis, side in ((0, -1), (0, 1), (1, -1), (1, 1)):
        lower, upper = -LIMITS, LIMITS.copy()
        lower[axis] = upper[axis] = side * LIMITS[axis]
        bounds.append(nd.minimize(graph, (lower, upper), {"value": 1}, relative_gap=0.01).bound)
    return min(bounds)


def main() -> None:
    """Train, and prove that `V` falls between the two levels."""
    graph = train(build())
    inner, outer = LEAST_CURVATURE * TARGET**2, least_on_the_edges(graph)
    state, value, rate = nd.symbols(graph).values()
    in_box = (state >= -LIMITS) & (state <= LIMITS)
    falls = (value < inner) | (value > outer) | (rate + DECAY * value <= 0)
    verdict = nd.verify(graph, nd.Property(in_box, falls))
    print(f"dV/dt <= -{DECAY} V wherever {inner:.3g} <= V <= {outer:.3g}: {verdict.status}")
    if verdict.status == "holds":
        print(f"Every motion that starts with V < {outer:.3g} ends within {TARGET} of upright.")


if __name__ == "__main__":
    main()
