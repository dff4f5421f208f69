"""The time and memory of bounds on ResNet-18, and on networks of ten times the usual size."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import ncet_dsl as nd
import ncet_import as ni
from examples.benchmarks.measuring import cpu_seconds, peak_megabytes
from examples.benchmarks.resnet import IMAGE, pretrained_resnet18, resnet18
from examples.benchmarks.scores import markdown_table

RADIUS = 0.01


def resnet_table(network: torch.nn.Module) -> str:
    """IBP, and CROWN over IBP's bounds for ten rows. The first call also lowers the graph."""
    graph, image = ni.from_torch(network, IMAGE), np.random.default_rng(0).normal(size=IMAGE)
    box, rows = (image - RADIUS, image + RADIUS), np.eye(10, 1000)
    ibp = partial(nd.propagate_bounds, graph, box, "ibp")
    crown = partial(nd.output_bounds, graph, box, rows, "crown", intermediate="ibp")
    forward = partial(network.double(), torch.from_numpy(image)[None])
    table = []
    for name, work in (("ibp, first call", ibp), ("ibp", ibp), ("crown over ibp, 10 rows", crown)):
        seconds = cpu_seconds(work)
        with torch.no_grad():
            passes = seconds / min(cpu_seconds(forward) for _ in range(3))
        table.append([name, f"{seconds:.2f}", f"{passes:.1f}", f"{peak_megabytes(work):.0f}"])
    return markdown_table(["ResNet-18, 224x224", "seconds", "forward passes", "MB"], table)


def _weight(builder: nd.Builder, seed: int, *shape: int) -> nd.Ref:
    values = np.random.default_rng(seed).normal(size=shape)
    return builder.const(values / np.sqrt(np.prod(shape[1:])))


def mlp(width: int, depth: int) -> nd.Graph:
    """Dense layers with ReLUs, on 32 inputs."""
    builder = nd.Builder()
    x = builder.input("x", (32,))
    for layer in range(depth):
        x = nd.relu(nd.linear(x, _weight(builder, layer, width, x.shape[0])) + 0.1)
    return builder.build(y=nd.linear(x, _weight(builder, depth, 10, width)))


def chain(length: int) -> nd.Graph:
    """A long run of small steps, each with a skip connection."""
    builder = nd.Builder()
    x = builder.input("x", (8,))
    for link in range(length):
        x = 0.5 * x + nd.abs(nd.linear(x, _weight(builder, link, 8, 8))) / 8
    return builder.build(y=x)


def cnn(side: int) -> nd.Graph:
    """Three convolutions on an image, and their means."""
    builder = nd.Builder()
    x = builder.input("x", (3, side, side))
    for layer in range(3):
        x = nd.relu(nd.conv2d(x, _weight(builder, layer, 8, x.shape[0], 3, 3), padding=1))
    return builder.build(y=nd.mean(x, (1, 2)))


FAMILIES: dict[str, tuple[Callable[[int], nd.Graph], int, int]] = {
    "width": (partial(mlp, depth=3), 256, 2560),
    "depth": (partial(mlp, 64), 100, 1000),
    "chain length": (chain, 300, 3000),
    "image side": (cnn, 32, 101),
}


def growth_table() -> str:
    """Each family at two sizes. The larger has ten times the units."""
    table = []
    for family, (build, *sizes) in FAMILIES.items():
        for size in sizes:
            graph, row = build(size), [f"{family} {size}"]
            centre = np.random.default_rng(0).normal(size=graph.input_shapes["x"])
            for method in ("ibp", "crown"):
                box = centre - RADIUS, centre + RADIUS
                work = partial(nd.propagate_bounds, graph, box, method)
                row += [f"{cpu_seconds(work):.3f}", f"{peak_megabytes(work):.1f}"]
            table.append(row)
    return markdown_table(["network", "ibp, s", "ibp, MB", "crown, s", "crown, MB"], table)


def main(arguments: Sequence[str] | None = None) -> None:
    """Print both tables, measured on one thread."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", action="store_true", help="fetch ResNet-18's weights")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with threadpool_limits(1):
        print(resnet_table(pretrained_resnet18() if options.pretrained else resnet18()), end="\n\n")
        print(growth_table())


if __name__ == "__main__":
    main()
