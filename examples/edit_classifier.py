"""Turn a trained classifier into the graph that one wants to verify, and verify it.

Run it with `python -m examples.edit_classifier`. It writes `classifier.svg` and `classifier.ncet`
into the current folder. The data is made up: four sensor readings in three states of a machine.
"""

from typing import Final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import ncet_dsl as nd
import ncet_import as ni

TYPICAL: Final = np.array([[60.0, 1500, 2.0, 11], [75, 1450, 2.1, 14], [65, 1300, 3.0, 12]])
NOISE: Final = np.array([3.0, 40, 0.2, 0.7])
MEAN, DEVIATION = TYPICAL.mean(axis=0), TYPICAL.std(axis=0)


def normalised(readings: nd.Ref) -> nd.Ref:
    """What the training pipeline does before the model sees a reading."""
    return nd.div(readings - MEAN, DEVIATION)


def batch(readings: NDArray[np.float64]) -> torch.Tensor:
    """The model's input for a batch of raw readings."""
    return torch.tensor((readings - MEAN) / DEVIATION, dtype=torch.float32)


def trained_model() -> nn.Module:
    """A classifier as it leaves training: it takes normalised inputs and gives probabilities."""
    torch.manual_seed(0)
    states = np.arange(300) % len(TYPICAL)
    inputs = batch(np.random.default_rng(0).normal(TYPICAL[states], NOISE))
    hidden = [nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU()]
    model = nn.Sequential(*hidden, nn.Linear(16, 3), nn.Softmax(dim=1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model[:-1](inputs), torch.tensor(states)).backward()
        optimizer.step()
    return model.eval()


def main() -> None:
    """Import, edit, optimise, draw, save, reload and verify."""
    model = trained_model()
    graph = ni.from_torch(model, (4,), input_names=["readings"])

    # A softmax has no exact MILP, and the largest logit is the likeliest class anyway.
    (softmax,) = nd.query.find(graph, operator="softmax")
    changes = nd.edit.Transaction(graph)
    nd.edit.bypass(changes, softmax)
    nd.edit.rename(changes, graph.output_names[0], "logits")
    nd.edit.insert(changes, "readings", normalised)
    optimized = nd.passes.optimize(changes.commit(), check=True)
    print(optimized, nd.summary(optimized.graph), sep="\n\n", end="\n\n")

    healthy = TYPICAL[0]
    nd.draw(optimized.graph, "classifier.svg", bounds=(healthy - NOISE, healthy + NOISE))
    nd.save(optimized.graph, "classifier.ncet")
    graph = nd.load("classifier.ncet")

    for width in (1, 4):
        verdict = nd.verify(graph, nd.local_robustness(graph, healthy, width * NOISE, label=0))
        print(f"state 0 within {width} standard deviations of its typical readings: {verdict}")
        if verdict.counterexample is not None:
            readings = verdict.counterexample["readings"]
            state = int(model(batch(readings[None])).argmax())
            print(f"  the PyTorch model reads {readings.round(2).tolist()} as state {state}")


if __name__ == "__main__":
    main()
