"""Deciding a property."""

from concurrent.futures import Executor
from dataclasses import replace

from ncet_dsl.api.devices import Device
from ncet_dsl.api.recorded import record_question, recorded
from ncet_dsl.api.searching import searching
from ncet_dsl.certificates.recorder.answers import certified_verdict
from ncet_dsl.errors import ArgumentError
from ncet_dsl.float32.enclosing import Arithmetic
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import Count, Seconds, checked
from ncet_dsl.properties.property import Property, query_of
from ncet_dsl.search.float32_verification import decide_in_float32
from ncet_dsl.search.progress import progress_line
from ncet_dsl.search.verdicts import Verdict
from ncet_dsl.search.verification import decide


@checked
@recorded
def verify(
    graph: Graph,
    property: Property,
    *,
    time_limit: Seconds = 60.0,
    workers: Count | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    repeatable: bool = False,
    arithmetic: Arithmetic = "real",
    certify: bool = False,
    device: Device = None,
) -> Verdict:
    """Prove a property of a network, or find an input that violates it.

    Args:
        graph: The network.
        property: A `Property`, a ready-made one, or the result of `ncet_import.read_vnnlib`.
        time_limit: Seconds after which the verdict is "unknown". It may be `math.inf`.
        workers: How many cores to use for a hard search, by threads and spawned processes. With
            an `executor`, how many calls to keep under way; by default its size.
        executor: Any `concurrent.futures.Executor` to run parts of the search on.
        progress: Whether to show a line of progress; by default on a terminal, after a second.
        repeatable: Schedule by counted work in place of the clock, so that every run gives the
            same answer and point. `time_limit` is then in nominal seconds of that work.
        arithmetic: With "float32", "holds" covers every float32 execution of the graph, and a
            counterexample violates the property in float32 too.
        certify: Also record a proof for `check_certificate`, within the same time limit. The
            network must be piecewise linear, and the input set no ball of norm 1 or 2.
        device: A GPU for the large batches, such as "cuda". It takes the place of workers.

    Returns:
        "holds" with a proof, "violated" with a replayed counterexample, or else "unknown".
    """
    if certify and arithmetic == "float32":
        raise ArgumentError('a certificate is about the reals: it takes no arithmetic="float32"')
    with (
        searching(time_limit, repeatable, workers, executor, device=device) as call,
        progress_line("verify: margin", -1, progress) as report,
    ):
        query = query_of(property, graph)
        record_question(graph, query)
        call.warn_of_float_faults(query)
        search = decide_in_float32 if arithmetic == "float32" else decide
        search = certified_verdict if certify else search
        return replace(search(query, call.deadline, call.options, report), seconds=call.seconds)
