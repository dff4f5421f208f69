"""Unit commitment and dispatch of ten generators, under a learned security constraint.

Run it with `python -m examples.economic_dispatch`. It writes `economic_dispatch.png`. A simulation
gives the dip in frequency after the loss of any one generator. A network with two hidden layers of
50 units learns it, and the schedule must keep its prediction below a limit in every period. The
dual values of the balance are the prices of power.
"""

# mypy: allow-untyped-calls

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure

import ncet_dsl as nd
from examples._surrogates import Array, fit_network

CAPACITY = np.array([400.0, 380, 200, 180, 150, 120, 100, 80, 60, 50])
FUEL_COST = np.array([15.0, 16, 19, 20, 23, 25, 27, 30, 33, 36])
RUNNING_COST = np.array([900.0, 880, 600, 560, 450, 400, 380, 330, 300, 280])
START_COST = np.array([4000.0, 3800, 900, 800, 500, 300, 250, 100, 50, 50])
LEAST_LOADING = 0.3
DEMAND = np.array([560.0, 620, 740, 660])
"""In MW, for each six hours of a day."""
LARGEST_DIP_HZ = 0.8


def frequency_dip(on: Array, loading: Array) -> Array:
    """Simulate the loss of each generator, for each row of a schedule. The worst dip counts."""
    left = on[:, None] * (1 - np.eye(len(CAPACITY)))
    headroom, inertia = left * ((1 - loading) * CAPACITY)[:, None], 150 + 0.5 * left @ CAPACITY
    dip, response, worst = np.zeros_like(on), np.zeros_like(left), np.zeros_like(on)
    for _ in range(50):
        response += 0.2 * (np.minimum(0.5 * CAPACITY * dip[..., None], headroom) - response)
        dip += 0.2 * (loading * CAPACITY - response.sum(axis=2) - 100 * dip) / inertia
        worst = np.maximum(worst, dip)
    return np.asarray(worst.max(axis=1))


def learn_dip() -> tuple[nd.Graph, float]:
    """A network from the units' states and loadings to the dip, and a margin for its error."""
    random = np.random.default_rng(0)
    shape = (100_000, len(CAPACITY))
    on = (random.random(shape) < np.linspace(0.9, 0.3, len(CAPACITY))).astype(np.float64)
    loading = on * np.clip(random.uniform(0.1, 1.1, shape), LEAST_LOADING, 1)
    is_usual = np.abs(loading @ CAPACITY - DEMAND.mean()) < np.ptp(DEMAND)
    inputs = np.hstack([on, loading])[is_usual][:15_000]
    dips = frequency_dip(*np.hsplit(inputs, 2))
    graph = fit_network(inputs[3000:], dips[3000:, None], width=50)
    errors = dips[:3000] - graph.run(inputs[:3000])["output"][:, 0]
    return graph, float(np.quantile(errors[np.abs(dips[:3000] - LARGEST_DIP_HZ) < 0.2], 0.99))


def plot(power: Array, dips: dict[str, Array], prices: Array, path: str) -> None:
    """The secure schedule, what the simulation says of it, and its prices."""
    figure = Figure(figsize=(7, 7), layout="constrained")
    power_axis, dip_axis, price_axis = figure.subplots(3, sharex=True)
    hours = 6 * np.arange(len(DEMAND))
    for own, top in zip(power.T, power.cumsum(axis=1).T, strict=True):
        power_axis.bar(hours, own, 5, top - own)
    power_axis.set(title="The secure schedule, by generator", ylabel="power (MW)")
    for label, dip in dips.items():
        dip_axis.plot(hours, dip, "o-", label=label)
    dip_axis.axhline(LARGEST_DIP_HZ, color="tab:red", linestyle=":", label="limit")
    dip_axis.set_ylabel("simulated dip (Hz)")
    dip_axis.legend()
    price_axis.plot(hours, prices, "ko-")
    price_axis.set(xlabel="hour", ylabel="price of one more MW")
    figure.savefig(path, dpi=120)


def main() -> None:
    """Schedule the day without the constraint, and then with it."""
    graph, margin = learn_dip()
    print(f"a margin of {margin:.3f} Hz covers 99% of its errors near the limit")
    shape = len(DEMAND), len(CAPACITY)
    on, loading = cp.Variable(shape, boolean=True), cp.Variable(shape)
    starts = cp.pos(on[1:] - on[:-1])
    cost = cp.sum(loading @ (CAPACITY * FUEL_COST) + on @ RUNNING_COST) + cp.sum(
        starts @ START_COST
    )
    balance = loading @ CAPACITY == DEMAND
    constraints = [balance, loading >= LEAST_LOADING * on, loading <= on]
    cheapest = cp.Problem(cp.Minimize(cost), constraints).solve(solver=cp.HIGHS)
    dips = {"cheapest": frequency_dip(np.array(on.value).round(), np.array(loading.value))}

    dip = nd.form_milp(graph, (0, 1), inputs=cp.hstack([on, loading]))
    constraints += [*dip.constraints, dip.outputs[0] <= LARGEST_DIP_HZ - margin]
    result = nd.solve(
        cp.Problem(cp.Minimize(cost), constraints), dip, time_limit=30, relative_gap=0.02
    )
    if result.value is None:
        raise SystemExit(f"no secure schedule: {result.status}. {result.reason}")
    dips["secure"] = frequency_dip(np.array(on.value).round(), np.array(loading.value))
    print(
        f"{result.status} in {result.seconds:.1f} s: the cost is {result.value:.0f}, no secure "
        f"schedule is below {result.bound:.0f}, and the cheapest of all is {cheapest:.0f}"
    )
    for label, values in dips.items():
        print(f"the {label} schedule's worst simulated dip is {values.max():.3f} Hz")
    plot(loading.value * CAPACITY, dips, -balance.dual_value, "economic_dispatch.png")
    print("wrote economic_dispatch.png")


if __name__ == "__main__":
    main()
