"""Certified accuracy over a data set."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from ncet_dsl.api.devices import Device, chosen_device
from ncet_dsl.api.verify import verify
from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.errors import ArgumentError, NCETError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import OneInput, flat_box
from ncet_dsl.options import Count, Seconds, checked
from ncet_dsl.properties.classifiers import Classifier
from ncet_dsl.properties.property import Property
from ncet_dsl.properties.ready_made import box_around, local_robustness
from ncet_dsl.search.verdicts import Verdict
from ncet_dsl.search.workers.pool import run_many


@dataclass(frozen=True, eq=False)
class Certification:
    """The result of `certified_accuracy`. Each number is a share of all the samples.

    Attributes:
        accuracy: Classified correctly as they are.
        certified: Proven to be classified correctly throughout the radius.
        unknown: Neither proven nor refuted. The robust accuracy is at most `certified + unknown`.
        verdicts: One for each sample, in order. A misclassified sample is "violated".
    """

    accuracy: float
    certified: float
    unknown: float
    verdicts: tuple[Verdict, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class _Setting:
    graph: Graph
    radius: Array
    clip: OneInput | None
    output: str | None
    time_limit: float
    repeatable: bool
    device: str | None

    def robustness(self, x: Array, label: int) -> Property:
        return local_robustness(
            self.graph, x, self.radius, label, clip=self.clip, output=self.output
        )

    def is_correct(self, x: Array, label: int) -> bool:
        scores = Classifier.of(self.graph, self.output).scores(self.graph.run(x))
        return bool(np.all(scores[label] > np.delete(scores, label)))


@checked
def certified_accuracy(
    graph: Graph,
    inputs: ArrayLike,
    labels: ArrayLike,
    radius: ArrayLike,
    *,
    clip: ArrayLike = None,
    output: str | None = None,
    time_limit: Seconds = 10.0,
    workers: Count | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    repeatable: bool = False,
    device: Device = None,
) -> Certification:
    """Verify `local_robustness` around every sample of a data set.

    Args:
        graph: A classifier with one input.
        inputs: The samples, along a leading axis.
        labels: The class of each sample.
        radius: A number, or one for each element of a sample.
        clip: The valid range of the input, such as `(0, 1)`.
        output: The output that holds the scores, if there are several.
        time_limit: Seconds for each sample.
        workers: How many processes to share the samples among.
        executor: Any `concurrent.futures.Executor` to share them on.
        progress: Whether to show a progress bar; by default on a terminal.
        repeatable: Give the same verdicts in every run, as for `verify`.
        device: A GPU for the large batches, as for `verify`.
    """
    options = time_limit, repeatable, chosen_device(device, repeatable, workers, executor)
    setting = _Setting(graph, as_array(radius, "radius"), clip, output, *options)
    samples = _samples(as_array(inputs, "inputs"), as_array(labels, "labels"))
    correct = sum(_checked_samples(setting, samples))
    if workers or executor:  # a warning in another process would reach nobody
        boxes = [flat_box(box_around(graph, x, setting.radius, clip)) for _, x, _ in samples]
        warn_of_float_faults(graph, boxes)
    verdicts: dict[int, Verdict] = {}
    counts = dict.fromkeys(("holds", "violated", "unknown"), 0)
    hidden = None if progress is None else not progress
    with tqdm(total=len(samples), desc="certify", unit="sample", disable=hidden) as bar:
        for sample, result in run_many(
            _certify, setting, samples, workers=workers, executor=executor
        ):
            verdicts[sample[0]] = verdict = (
                _lost(result) if isinstance(result, Exception) else result
            )
            counts[verdict.status] += 1
            bar.set_postfix(counts, refresh=False)
            bar.update()
    shares = (count / len(samples) for count in (correct, counts["holds"], counts["unknown"]))
    accuracy, certified, unknown = shares
    return Certification(
        accuracy, certified, unknown, tuple(v for _, v in sorted(verdicts.items()))
    )


def _samples(inputs: Array, labels: Array) -> list[tuple[int, Array, int]]:
    if labels.ndim != 1 or inputs.shape[:1] != labels.shape or not len(labels):
        raise ArgumentError(
            "certified_accuracy needs one or more samples and a label for each, but the inputs "
            f"have shape {inputs.shape} and the labels {labels.shape}"
        )
    if not (np.isfinite(labels) & (labels == np.round(labels))).all():
        raise ArgumentError("the labels must be whole numbers")
    return [(index, inputs[index], int(label)) for index, label in enumerate(labels)]


def _checked_samples(setting: _Setting, samples: list[tuple[int, Array, int]]) -> Iterable[bool]:
    """Whether each is classified correctly. A bad one is refused before any time is spent."""
    for index, x, label in samples:
        try:
            setting.robustness(x, label)
        except NCETError as error:
            raise type(error)(f"sample {index}: {error}") from None
        yield setting.is_correct(x, label)


def _certify(setting: _Setting, sample: tuple[int, Array, int]) -> Verdict:
    robustness = setting.robustness(*sample[1:])
    return verify(
        setting.graph,
        robustness,
        time_limit=setting.time_limit,
        progress=False,
        repeatable=setting.repeatable,
        device=setting.device,
    )


def _lost(error: Exception) -> Verdict:
    reason = f"{type(error).__name__}: {error}"
    return Verdict(status="unknown", reason=reason, margin=-np.inf, stage="property", seconds=0.0)
