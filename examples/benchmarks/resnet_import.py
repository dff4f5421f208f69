"""Import a pretrained ResNet-18 at 224x224; print the time, the memory and the difference."""

import argparse
import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import ncet_import as ni
from examples.benchmarks.resnet import IMAGE, MODEL, pretrained_resnet18


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, help=f"a safetensors file (default: {MODEL})")
    network = pretrained_resnet18(parser.parse_args(arguments).weights)
    wall, cpu = time.perf_counter(), time.process_time()
    graph = ni.from_torch(network, IMAGE)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"import with its self-check: {wall:.1f} s ({cpu:.1f} s of CPU)")
    print(f"peak memory of the process: {peak / 2**20:.0f} MB")
    images = torch.randn(2, *IMAGE, generator=torch.Generator().manual_seed(0))
    logits = graph.run(images)["output"]
    for dtype in (torch.float32, torch.float64):
        with torch.no_grad():
            expected = network.to(dtype)(images.to(dtype)).numpy()
        print(f"largest difference from torch in {dtype}: {np.abs(logits - expected).max():.1e}")


if __name__ == "__main__":
    main()
