"""Closed-loop model predictive control of two coupled pendulums, with a learned ReLU plant.

Run it with `python -m examples.mpc`. It writes `mpc.png`. The plant has two hidden layers of 32
units, and is encoded once for each of the ten steps of the horizon. The measured state is a
`cp.Parameter`, so the problem is built once. Each step starts from the last plan, shifted by one.
The cost is quadratic, so this needs the `scip` extra.
"""

# mypy: allow-untyped-calls

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure

import ncet_dsl as nd
from examples._surrogates import Array, fit_network

HORIZON, STEPS, STEP_SECONDS = 10, 20, 0.15
FIRST_SECONDS, LATER_SECONDS = 2.0, 0.25
"""The time for each plan. It is enough for a good one, but seldom for the proof."""
LIMITS = np.array([1.5, 3.0, 1.5, 3.0, 2.0])
"""Of each pendulum's angle and rate, and of the torque, which acts on the first one alone."""
TORQUE_WEIGHT = 0.05


def state_rate(point: Array) -> Array:
    """How the angles and rates change over one step, for each row of states and torques."""
    angles, rates, torque = point[..., 0:4:2], point[..., 1:4:2], point[..., 4:]
    spring = 3 * np.sin(angles[..., ::-1] - angles)
    push = -3 * np.sin(angles) - 0.05 * rates + spring + torque * np.array([1, 0])
    changes = np.stack([rates + STEP_SECONDS * push, push], axis=-1)
    return changes.reshape(*point.shape[:-1], 4)


@dataclass(frozen=True)
class Plan:
    """The first torque to apply, and the states that the learned plant predicts."""

    torque: float
    states: Array
    result: nd.Result


class Controller:
    """The optimal control problem over the horizon."""

    def __init__(self, plant: nd.Graph) -> None:
        self.measured, self.torques = cp.Parameter(4), cp.Variable((HORIZON, 1))
        self.states = cp.Variable((HORIZON + 1, 4))
        # One row of inputs for each step gives one copy of the plant for each step.
        points = cp.hstack([self.states[:-1], self.torques])
        self.plant = nd.form_milp(plant, (-LIMITS, LIMITS), inputs=points)
        constraints = [
            self.states[0] == self.measured,
            self.states[1:] == self.states[:-1] + STEP_SECONDS * self.plant.outputs[0],
            *self.plant.constraints,
        ]
        cost = cp.sum_squares(self.states[1:]) + TORQUE_WEIGHT * cp.sum_squares(self.torques)
        self.problem = cp.Problem(cp.Minimize(cost), constraints)

    def plan(self, state: Array) -> Plan:
        """Solve for a measured state."""
        self.measured.value = state
        seconds = FIRST_SECONDS
        if self.torques.value is not None:
            seconds = LATER_SECONDS
            self.torques.value = np.vstack([self.torques.value[1:], [0.0]])
        result = nd.solve(self.problem, self.plant, time_limit=seconds, relative_gap=0.01)
        if self.torques.value is None:
            raise SystemExit(f"no plan from {state}: {result.status}. {result.reason}")
        return Plan(float(self.torques.value[0, 0]), np.array(self.states.value), result)


def plot(states: Array, plans: list[Plan], path: str) -> None:
    """The closed loop, over the plans that were made along the way."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    *angle_axes, torque_axis = figure.subplots(3, sharex=True)
    times = STEP_SECONDS * np.arange(STEPS + HORIZON + 1)
    for axis, column, name in zip(angle_axes, (0, 2), ("driven", "free"), strict=True):
        for step, plan in enumerate(plans):
            ahead, label = times[step : step + HORIZON + 1], None if step else "predicted"
            axis.plot(ahead, plan.states[:, column], color="0.75", linewidth=1, label=label)
        axis.plot(times[: STEPS + 1], states[:, column], "o-", markersize=3, label="simulated")
        axis.set_ylabel(f"{name} angle (rad)")
    torque_axis.stairs([plan.torque for plan in plans], times[: STEPS + 1], baseline=None)
    torque_axis.set(xlabel="time (s)", ylabel="torque", xlim=(0, times[STEPS]))
    angle_axes[0].set_title(f"MPC with a learned ReLU plant, horizon {HORIZON}")
    angle_axes[0].legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    """Damp the swing of both pendulums."""
    points = np.random.default_rng(0).uniform(-LIMITS, LIMITS, (20_000, 5))
    controller = Controller(fit_network(points, state_rate(points), width=32))
    states, plans = [np.array([0.9, 0.0, -0.4, 0.0])], []
    for step in range(STEPS):
        plans.append(plan := controller.plan(states[-1]))
        states.append(states[-1] + STEP_SECONDS * state_rate(np.append(states[-1], plan.torque)))
        result = plan.result
        print(
            f"step {step:2}: torque {plan.torque:5.2f}, cost {result.value:6.3f}, "
            f"{result.status} in {result.seconds:.2f} s"
        )
    plot(np.array(states), plans, "mpc.png")
    print("wrote mpc.png")


if __name__ == "__main__":
    main()
