"""Find the largest power of ten that is a proven radius of a pretrained ResNet-18 at 64x64."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import ncet_dsl as nd
import ncet_import as ni
from examples.benchmarks.resnet import MODEL, pretrained_resnet18
from examples.benchmarks.runner import positive

IMAGE = (3, 64, 64)


def main(arguments: Sequence[str] | None = None) -> None:
    """Verify a point and then ever larger boxes around it, until one is not proven."""
    options = _parse(arguments)
    graph = ni.from_torch(pretrained_resnet18(options.weights), IMAGE)
    image = np.random.default_rng(0).random(IMAGE)
    for radius in 0.0, *10.0 ** np.arange(options.first, 1):
        verdict = nd.verify(
            graph,
            nd.local_robustness(graph, image, radius),
            time_limit=options.time_limit,
            workers=options.workers,
            device=options.device,
        )
        print(f"radius {radius:g}: {verdict.status} in {verdict.seconds:.1f} s", flush=True)
        if verdict.status != "holds":
            return


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--weights", type=Path, help=f"a safetensors file (default: {MODEL})")
    add("--first", type=int, default=-11, help="the first exponent (default: %(default)s)")
    add("--time-limit", type=positive, default=60.0, help="seconds (default: %(default)g)")
    add("--workers", type=int, help="how many cores to use")
    add("--device", metavar="NAME", help="a GPU such as cuda")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    main()
