"""The tools of the verification benchmark. Each is clocked from reading the files."""

import math
import time
import warnings

from examples.benchmarks.isolation import Solve, seconds_left
from examples.benchmarks.records import Answer
from examples.benchmarks.tasks import VERDICTS, Instance


def marabou(instance: Instance, *, proofs: bool = False) -> Solve:
    """Marabou through its Python interface, with default options or in its proof mode."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Tensorflow parser")
        from maraboupy import Marabou

    def solve(time_limit: float) -> Answer:
        options = Marabou.createOptions(
            verbosity=0, timeoutInSeconds=math.ceil(time_limit), produceProofs=proofs
        )
        network = Marabou.read_onnx(str(instance.network))
        code, _, _ = network.solve(
            verbose=False, options=options, propertyFilename=str(instance.unsafe_set)
        )
        statuses = {**VERDICTS, "TIMEOUT": "timeout", "ERROR": "error"}
        return Answer(status=statuses.get(code, "unknown"), detail=code)

    return solve


def ours(
    instance: Instance, *, workers: int, float32: bool = False, device: str | None = None
) -> Solve:
    """``nd.verify`` with default options, over the reals or for float32."""
    import ncet_dsl as nd
    import ncet_import as ni

    if device:  # like the imports, starting the GPU is not clocked
        import torch

        for dtype in torch.float32, torch.float64:
            image = torch.ones(1, 8, 8, 8, dtype=dtype, device=device)
            torch.conv2d(image @ image, image).cpu()

    def solve(time_limit: float) -> Answer:
        deadline = time.perf_counter() + time_limit
        graph = ni.from_onnx(instance.network)
        unsafe_set = ni.read_vnnlib(instance.unsafe_set, graph)
        verdict = nd.verify(
            graph,
            unsafe_set,
            time_limit=seconds_left(deadline),
            workers=workers,
            device=device,
            arithmetic="float32" if float32 else "real",
        )
        return Answer(status=verdict.status)

    return solve
