"""Economic dispatch under a learned security constraint.

Run it with `python -m examples.economic_dispatch`. It writes `economic_dispatch.png`. A simulation
gives the lowest frequency after the loss of any one generator. A ReLU network learns it, and the
dispatch must keep the network's prediction above a limit. The cost is quadratic, so SCIP solves it.
"""

# mypy: allow-untyped-calls

import cvxpy as cp
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ncet_dsl as nd
import ncet_import as ni

Array = NDArray[np.float64]

NAMES = ("coal", "gas", "peaker")
LOWEST, HIGHEST = np.array([50.0, 30.0, 10.0]), np.array([300.0, 250.0, 200.0])
LINEAR_COST, QUADRATIC_COST = np.array([18.0, 26.0, 38.0]), np.array([0.010, 0.020, 0.040])
INERTIA = np.array([260.0, 200.0, 140.0])
"""In MW s / Hz, with each generator's share of the wider grid."""
DEMANDS = np.arange(240.0, 441.0, 40.0)
FLOOR_HZ = 49.2


def lowest_frequency(power: Array) -> Array:
    """Simulate the loss of each generator, for a batch of dispatches in MW. The worst counts."""
    others = 1 - np.eye(len(NAMES))
    headroom = (HIGHEST - power)[:, None] * others
    deviation, response, worst = np.zeros_like(power), np.zeros_like(headroom), 0 * power
    for _ in range(300):
        wanted = np.minimum(-150 * deviation[..., None], headroom)
        response += 0.05 * (wanted - response) / 2.0
        imbalance = response.sum(axis=2) - power - 60 * deviation
        deviation += 0.05 * imbalance / (others @ INERTIA)
        worst = np.minimum(worst, deviation)
    return np.asarray(50 + worst.min(axis=1))


def learn_frequency() -> tuple[nd.Graph, float]:
    """A network from MW to Hz, and the most that it overestimates near the limit, on fresh data."""
    torch.manual_seed(0)
    power = np.random.default_rng(0).uniform(LOWEST, HIGHEST, (20_000, 3))
    power = power[power.sum(axis=1) < DEMANDS[-1] + 40]
    train, test = power[:1000], power[1000:]
    inputs = torch.tensor(2 * train / HIGHEST - 1)
    targets = torch.tensor(lowest_frequency(train) - FLOOR_HZ)
    model = torch.nn.Sequential(
        *(torch.nn.Linear(3, 12), torch.nn.ReLU(), torch.nn.Linear(12, 12), torch.nn.ReLU()),
        torch.nn.Linear(12, 1),
    ).double()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        error = 100 * (model(inputs)[:, 0] - targets).square().mean()
        error.backward()
        return torch.as_tensor(error.detach())

    optimizer.step(loss)
    builder, learned = nd.Builder(), ni.from_torch(model.eval(), (3,))
    scaled = 2 * builder.input("power", (3,)) / HIGHEST - 1
    graph = builder.build(hertz=learned(scaled) + FLOOR_HZ)
    truth = lowest_frequency(test)
    errors = graph.run(test)["hertz"][:, 0] - truth
    return graph, float(errors[np.abs(truth - FLOOR_HZ) < 0.1].max())


def plot(free: Array, secure: Array, path: str) -> None:
    """Both dispatches, and what the simulation says of them."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    power_axis, frequency_axis = figure.subplots(1, 2)
    for unit, name in enumerate(NAMES):
        power_axis.plot(DEMANDS, secure[:, unit], "o-", color=f"C{unit}", label=name)
        power_axis.plot(DEMANDS, free[:, unit], "--", color=f"C{unit}")
    power_axis.set(title="Secure dispatch (dashed: cheapest)", ylabel="power (MW)")
    frequency_axis.plot(DEMANDS, lowest_frequency(secure), "ko-", label="secure")
    frequency_axis.plot(DEMANDS, lowest_frequency(free), "k--", label="cheapest")
    frequency_axis.axhline(FLOOR_HZ, color="tab:red", linestyle=":", label="limit")
    frequency_axis.set(title="Simulated loss of one generator", ylabel="lowest frequency (Hz)")
    for axis in (power_axis, frequency_axis):
        axis.set_xlabel("demand (MW)")
        axis.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    """Dispatch each demand with and without the constraint."""
    graph, margin = learn_frequency()
    print(f"the network overestimates by up to {margin:.3f} Hz, which is added to the limit")
    power, demand = cp.Variable(3, bounds=[LOWEST, HIGHEST]), cp.Parameter()
    cost = cp.Minimize(LINEAR_COST @ power + QUADRATIC_COST @ cp.square(power))
    balance, encoding = cp.sum(power) == demand, nd.form_milp(graph, inputs=power)
    cheapest = cp.Problem(cost, [balance])
    is_secure = encoding.outputs[0] >= FLOOR_HZ + margin
    secured = cp.Problem(cost, [balance, is_secure, *encoding.constraints])
    free, secure = [], []
    for demand.value in DEMANDS:
        cheapest.solve(solver=cp.HIGHS)
        free.append(power.value)
        result = nd.solve(secured, encoding)
        if result.inputs is None:
            raise SystemExit(f"no dispatch for {demand.value} MW: {result.status}. {result.reason}")
        secure.append(result.inputs["power"])
        print(
            f"{demand.value:.0f} MW: {result.status}, cost {result.value:.0f} against "
            f"{cheapest.value:.0f}, simulated {lowest_frequency(secure[-1][None])[0]:.3f} Hz"
        )
    plot(np.array(free), np.array(secure), "economic_dispatch.png")
    print("wrote economic_dispatch.png")


if __name__ == "__main__":
    main()
