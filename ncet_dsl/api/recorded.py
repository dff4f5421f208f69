"""Giving the answer of a public call its record."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ncet_dsl.hashing import digest
from ncet_dsl.ir.graph import Graph
from ncet_dsl.properties.hashes import claim_hash, network_hash
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.records import Record, current_record, recording
from ncet_dsl.search.results import Result
from ncet_dsl.search.verdicts import Verdict

P = ParamSpec("P")
Answer = TypeVar("Answer", Verdict, Result)


def recorded(function: Callable[P, Answer]) -> Callable[P, Answer]:
    """Record the keyword-only options of each call, and the work that it does."""
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Answer:
        options = {name: _shown(kwargs.get(name, value)) for name, value in defaults.items()}
        with recording(Record(function.__name__, options)) as record:
            return replace(function(*args, **kwargs), record=record)

    return call


def record_question(graph: Graph, query: Query, *objective: object) -> None:
    """Note the user's network and what is asked of it."""
    record, claim = current_record(), claim_hash(query)
    record.network_hash = network_hash(graph)
    record.claim_hash = digest(claim, *objective) if objective else claim


def _shown(value: Any) -> Any:
    """Plain values as they are, and any other object by the name of its type."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shown(item) for item in value]
    if isinstance(value, float):
        return float(value)
    return value if isinstance(value, str | int | None) else f"<{type(value).__name__}>"
