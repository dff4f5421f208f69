"""Closed-loop model predictive control of a pendulum, with a learned ReLU plant.

Run it with `python -m examples.mpc`. It writes `mpc.png`. The plant is encoded once for each of the
ten steps of the horizon. The measured state is a `cp.Parameter`, so the problem is built once, and
`nd.solve` tightens its bounds for each new measurement.
"""

# mypy: allow-untyped-calls

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ncet_dsl as nd
import ncet_import as ni

Array = NDArray[np.float64]

HORIZON, STEPS, STEP_SECONDS = 10, 14, 0.15
LIMITS = np.array([2.0, 3.0, 6.0])
"""Of the angle from upright, its rate, and the torque."""
STATE_NAMES = "angle (rad)", "rate (rad/s)"
WEIGHTS = np.array([1.0, 0.2])
TORQUE_WEIGHT = 0.02


def pendulum(point: Array) -> Array:
    """The true next angle and rate, from the angle, the rate and the torque."""
    angle, rate, torque = point.T
    rate = rate + STEP_SECONDS * (5 * np.sin(angle) - 0.2 * rate + torque)
    return np.stack([angle + STEP_SECONDS * rate, rate], axis=-1)


class Plant(torch.nn.Module):
    """A linear model with a small ReLU correction."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)
        self.correction = torch.nn.Sequential(
            torch.nn.Linear(3, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2)
        )

    def forward(self, point: torch.Tensor) -> torch.Tensor:
        following: torch.Tensor = self.linear(point) + self.correction(point)
        return following


def learn_plant() -> nd.Graph:
    """Fit the plant to random transitions."""
    torch.manual_seed(0)
    points = np.random.default_rng(0).uniform(-LIMITS, LIMITS, (500, 3))
    inputs, targets = torch.tensor(points), torch.tensor(pendulum(points))
    plant = Plant().double()
    optimizer = torch.optim.LBFGS(plant.parameters(), max_iter=400, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        error = (plant(inputs) - targets).square().mean()
        error.backward()
        return torch.as_tensor(error.detach())

    optimizer.step(loss)
    print(f"the plant's error is {loss().sqrt():.4f}, root mean square")
    return ni.from_torch(plant.eval(), (3,))


@dataclass(frozen=True)
class Plan:
    """The first torque to apply, and the states that the learned plant predicts."""

    torque: float
    states: Array
    result: nd.Result


class Controller:
    """The optimal control problem over the horizon."""

    def __init__(self, plant: nd.Graph) -> None:
        self.measured, self.torques = cp.Parameter(2), cp.Variable((HORIZON, 1))
        self.encodings: list[nd.MILPEncoding] = []
        state: cp.Expression = self.measured
        for step in range(HORIZON):
            point = cp.hstack([state, self.torques[step]])
            self.encodings.append(nd.form_milp(plant, (-LIMITS, LIMITS), inputs=point))
            state = self.encodings[-1].outputs[0]
        self.states = cp.vstack([encoding.outputs[0] for encoding in self.encodings])
        cost = cp.sum(cp.abs(self.states) @ WEIGHTS) + TORQUE_WEIGHT * cp.norm1(self.torques)
        constraints = [c for encoding in self.encodings for c in encoding.constraints]
        self.problem = cp.Problem(cp.Minimize(cost), constraints)

    def plan(self, state: Array) -> Plan:
        """Solve for a measured state."""
        self.measured.value = state
        result = nd.solve(self.problem, self.encodings, time_limit=30, relative_gap=1e-3)
        if self.torques.value is None:
            raise SystemExit(f"no plan from {state}: {result.status}. {result.reason}")
        return Plan(float(self.torques.value[0, 0]), np.vstack([state, self.states.value]), result)


def plot(states: Array, plans: list[Plan], path: str) -> None:
    """The closed loop, over the plans that were made along the way."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    *state_axes, torque_axis = figure.subplots(3, sharex=True)
    times = STEP_SECONDS * np.arange(STEPS + HORIZON + 1)
    for row, (axis, name) in enumerate(zip(state_axes, STATE_NAMES, strict=True)):
        for step, plan in enumerate(plans):
            ahead, label = times[step : step + HORIZON + 1], None if step else "predicted"
            axis.plot(ahead, plan.states[:, row], color="0.75", linewidth=1, label=label)
        axis.plot(times[: STEPS + 1], states[:, row], "o-", markersize=3, label="true pendulum")
        axis.set_ylabel(name)
    torque_axis.stairs([plan.torque for plan in plans], times[: STEPS + 1], baseline=None)
    torque_axis.axhline(-LIMITS[2], color="tab:red", linestyle=":", label="limit")
    torque_axis.set(xlabel="time (s)", ylabel="torque", xlim=(0, times[STEPS]))
    state_axes[0].set_title(f"MPC with a learned ReLU plant, horizon {HORIZON}")
    state_axes[0].legend()
    torque_axis.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    """Raise the pendulum from 1.4 radians."""
    controller, states, plans = Controller(learn_plant()), [np.array([1.4, 0.0])], []
    for step in range(STEPS):
        plans.append(plan := controller.plan(states[-1]))
        states.append(pendulum(np.append(states[-1], plan.torque)))
        print(
            f"step {step:2}: torque {plan.torque:6.2f}, angle {states[-1][0]:6.3f}, "
            f"{plan.result.status} in {plan.result.seconds:.2f} s"
        )
    plot(np.array(states), plans, "mpc.png")
    print("wrote mpc.png")


if __name__ == "__main__":
    main()
