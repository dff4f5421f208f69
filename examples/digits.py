"""Write a CNN in the DSL, train it with torch, load the weights back and prove it robust by MILP.

Run it with `python -m examples.digits`. The images are scikit-learn's copy of "Optical
Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak.
"""

from typing import Final

import cvxpy as cp
import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import Ref

CHANNELS: Final = 6
CLASSES: Final = 10
TRAINING_IMAGES: Final = 1400
RADIUS: Final = 1 / 32  # half of one of the 16 steps between white and black


@nd.typed
def stage(
    x: Float[Ref, "c h w"], kernel: Float[Ref, "o c 3 3"], bias: Float[Ref, "o"]
) -> Float[Ref, "o h//2 w//2"]:
    """A convolution that keeps the image's size, a ReLU, and a pool that halves it."""
    return nd.avg_pool2d(nd.relu(nd.conv2d(x, kernel, bias, padding=1)), 2)


def build() -> nd.Graph:
    """The untrained network. Change any size here, and mypy says where it no longer fits."""
    b = nd.Builder(seed=0)
    x = b.input("image", (1, 8, 8))
    x = stage(x, b.param("conv.weight", (CHANNELS, 1, 3, 3)), b.param("conv.bias", (CHANNELS,)))
    x = nd.layers.MLP([CHANNELS * 4 * 4, 24, CLASSES], name="head")(nd.flatten(x))
    return b.build(logits=x)


def train(graph: nd.Graph, images: NDArray[np.float64], labels: NDArray[np.int64]) -> nd.Graph:
    """The graph with trained weights."""
    torch.manual_seed(0)
    module = graph.to_torch()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    inputs, targets = torch.tensor(images), torch.tensor(labels)
    for _ in range(25):
        for batch in torch.randperm(len(inputs)).split(100):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(inputs[batch]), targets[batch]).backward()
            optimizer.step()
    return ni.load_weights(graph, module.state_dict())


def proven_margin(graph: nd.Graph, image: NDArray[np.float64], label: int) -> float:
    """A lower bound on the lead of `label` over every other class, within `RADIUS` of `image`."""
    box = nd.Bounds(np.clip(image - RADIUS, 0, 1), np.clip(image + RADIUS, 0, 1))
    encoding = nd.form_milp(graph, box)
    logits = encoding.outputs[0]
    margins = []
    for other in set(range(CLASSES)) - {label}:
        problem = cp.Problem(cp.Minimize(logits[label] - logits[other]), encoding.constraints)
        bound = nd.solve(problem, encoding, time_limit=60).bound
        margins.append(-np.inf if bound is None else bound)
    return float(min(margins))


def main() -> None:
    """Train, test, and prove that the first test image keeps its class."""
    digits = load_digits()
    images, labels = digits.images[:, None] / 16, digits.target
    graph = train(build(), images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])

    images, labels = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]
    accuracy = np.mean(graph.run(images)["logits"].argmax(axis=1) == labels)
    print(f"accuracy on {len(labels)} unseen images: {accuracy:.1%}")

    margin = proven_margin(graph, images[0], int(labels[0]))
    verdict = "proven" if margin > 0 else "not proven"
    print(f"{verdict}: every image within {RADIUS} of the first is a {labels[0]}")
    print(f"its score leads by at least {margin:.3f}")


if __name__ == "__main__":
    main()
