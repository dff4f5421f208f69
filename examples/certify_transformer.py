"""Write a transformer in the DSL, train it, and certify it with bounds, since it has no exact MILP.

Run it with `python -m examples.certify_transformer`. The task needs attention: one token of each
sequence is flagged, and the class is the largest of that token's other features.
"""

from typing import Final

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import Ref

TOKENS: Final = 4
CLASSES: Final = 3
WIDTH: Final = 8
HEADS: Final = 2
RADIUS: Final = 0.01


@nd.typed
def encoder_layer(
    x: Float[Ref, "tokens d"],
    query_key_value: Float[Ref, "3*d d"],
    merge: Float[Ref, "d d"],
    widen: Float[Ref, "hidden d"],
    narrow: Float[Ref, "d hidden"],
) -> Float[Ref, "tokens d"]:
    """Self-attention and a GELU network, each with a residual connection, then LayerNorm."""
    x = x + nd.multi_head_attention(x, x, x, HEADS, query_key_value, out_proj_weight=merge)
    x = x + nd.linear(nd.gelu(nd.linear(x, widen)), narrow)
    return nd.layer_norm(x, x.shape[-1])


def build() -> nd.Graph:
    """The untrained network."""
    b = nd.Builder(seed=0)
    x = b.input("tokens", (TOKENS, 1 + CLASSES))
    x = nd.linear(x, b.param("embed.weight", (WIDTH, 1 + CLASSES)), b.param("embed.bias", (WIDTH,)))
    x = encoder_layer(
        x,
        b.param("attention.in_proj_weight", (3 * WIDTH, WIDTH)),
        b.param("attention.out_proj.weight", (WIDTH, WIDTH)),
        b.param("widen.weight", (2 * WIDTH, WIDTH)),
        b.param("narrow.weight", (WIDTH, 2 * WIDTH)),
    )
    return b.build(logits=nd.linear(nd.mean(x, 0), b.param("head.weight", (CLASSES, WIDTH))))


def sequences(count: int, seed: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Sequences whose feature 0 is the flag, and their classes."""
    random = np.random.default_rng(seed)
    tokens = random.uniform(-1, 1, (count, TOKENS, 1 + CLASSES))
    flagged = random.integers(TOKENS, size=count)
    tokens[:, :, 0] = np.eye(TOKENS)[flagged]
    return tokens, tokens[np.arange(count), flagged, 1:].argmax(axis=1)


def train(graph: nd.Graph) -> nd.Graph:
    """The graph with trained weights."""
    module = graph.to_torch()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for step in range(200):
        tokens, labels = map(torch.tensor, sequences(64, seed=1 + step))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(tokens), labels).backward()
        optimizer.step()
    return ni.load_weights(graph, module.state_dict())


def leads(label: int) -> NDArray[np.float64]:
    """The rows that give the lead of `label` over each other class."""
    scores = np.eye(CLASSES)
    return np.asarray(scores[label] - np.delete(scores, label, axis=0))


def main() -> None:
    """Train, show that `form_milp` refuses the network, and certify unseen sequences."""
    graph = train(build())
    tokens, labels = sequences(10, seed=0)
    boxes = [nd.Bounds(sequence - RADIUS, sequence + RADIUS) for sequence in tokens]
    right = np.sum(graph.run(tokens)["logits"].argmax(axis=1) == labels)
    print(f"{right} of {len(labels)} unseen sequences are classified rightly\n")

    try:
        nd.form_milp(graph, boxes[0])
    except nd.ExactnessContractError as refusal:
        print(f"form_milp refuses it: {refusal}\n")

    print(f"proven to keep their class when every feature moves by up to {RADIUS}:")
    for method in ("ibp", "crown", "alpha-crown"):
        margins = [
            nd.output_bounds(graph, box, leads(label), method=method).lower.min()
            for box, label in zip(boxes, labels, strict=True)
        ]
        proven = sum(margin > 0 for margin in margins)
        print(f"  {method:<12}{proven:>2} sequences, median proven lead {np.median(margins):.3f}")


if __name__ == "__main__":
    main()
