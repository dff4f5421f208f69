"""Applying edits to a graph one at a time, or several as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from ncet_dsl.errors import ArgumentError, GraphError
from ncet_dsl.graph.draft import Draft
from ncet_dsl.ir.graph import Graph


class Transaction:
    """Several edits that are validated together, so that the steps between need not be valid.

    Pass it to the edits in the place of a graph, and then call `commit`.
    """

    def __init__(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise ArgumentError(f"expected a Graph, not {type(graph).__name__}")
        self._draft = Draft(graph)
        self._failure: BaseException | None = None

    def commit(self) -> Graph:
        """The new graph. If an edit failed, so does this."""
        if self._failure is not None:
            raise GraphError(f"an edit of this transaction failed: {self._failure}")
        return self._draft.finish()


Target = TypeVar("Target", Graph, Transaction)


class Editing(Generic[Target]):
    """One edit of a graph or of a transaction."""

    def __init__(self, target: Target) -> None:
        self._target: Target = target
        self._transaction = target if isinstance(target, Transaction) else Transaction(target)

    @contextmanager
    def draft(self, *, keeps_values: bool = False) -> Iterator[Draft]:
        """The draft to change. Only an edit that `keeps_values` may touch a pruned graph."""
        try:
            if self._transaction._draft.domain and not keeps_values:
                raise GraphError(
                    "this graph was pruned for a box, and the edit could wake a pruned unit. "
                    "Edit the original graph, and prune the result."
                )
            yield self._transaction._draft
        except BaseException as error:
            self._transaction._failure = error
            raise

    def result(self) -> Target:
        """The new graph, or the transaction."""
        return self._target if isinstance(self._target, Transaction) else self._transaction.commit()
