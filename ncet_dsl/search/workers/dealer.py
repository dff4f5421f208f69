"""A thread that keeps the workers busy, whatever the calling thread is doing."""

import threading
import weakref
from concurrent.futures import Future, wait
from typing import Any

from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.workers.parts import Part, work_on
from ncet_dsl.search.workers.pool import Workers
from ncet_dsl.search.workers.shared_tree import SharedTree

_BOUNDERS = "folded_inputs", "folded_units", "program_inputs", "program_units"
_MODULES = (Part.__module__, *(f"ncet_dsl.search.bounders.{name}" for name in _BOUNDERS))


class Dealer:
    """Deals out parts of the tree that has had the most time. Nothing else uses its workers."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._closed = workers, Future[None]()
        self._trees: list[weakref.ref[SharedTree[Any]]] = []
        self._out: dict[Part[Any], tuple[SharedTree[Any], Deadline]] = {}
        self._thread = threading.Thread(target=self._deal, daemon=True)

    def __enter__(self) -> "Dealer":
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set_result(None)
        if self._thread.ident is not None:
            self._thread.join()
        self._workers.__exit__()

    def wake(self) -> None:
        """Get the workers ready, unless the call ends first."""
        if self._thread.ident is None:
            self._thread.start()

    def serve(self, tree: SharedTree[Any]) -> None:
        """Offer a tree, for as long as its search keeps it."""
        self._trees = [
            *(own for own in self._trees if own() not in (None, tree)),
            weakref.ref(tree),
        ]
        self.wake()

    def _deal(self) -> None:
        workers = self._workers
        wait([self._closed], tuning.SECONDS_BEFORE_WORKERS * (not self._trees))
        try:
            while not self._closed.done():
                self._hand_out()
                is_full = len(workers) == workers.count
                patience = tuning.PART_SECONDS if is_full else tuning.DEALING_SECONDS
                for part, result in workers.collect(patience, self._closed):
                    self._out[part][0].take_back(part, result)
                    del self._out[part]
                if any(due.expired for _, due in self._out.values()):
                    workers.abandon()
                    self._take_all_back(None)
        except Exception as error:  # such as a bounder that cannot be pickled
            self._take_all_back(error)

    def _hand_out(self) -> None:
        workers, alive = self._workers, [own() for own in self._trees]
        trees = sorted((tree for tree in alive if tree is not None), key=lambda tree: -tree.seconds)
        if not workers.ready(_MODULES):
            return
        for tree in trees:
            tree.idle = workers.count - len(workers)
            while tree.idle and (part := tree.lend()):
                self._out[part] = tree, Deadline.after(part.seconds + tuning.OVERDUE_SECONDS)
                workers.submit(work_on, tree.tools, part)
                tree.idle -= 1
            if tree.is_open:
                return

    def _take_all_back(self, error: Exception | None) -> None:
        while self._out:
            part, (tree, _) = self._out.popitem()
            tree.take_back(part, error)
