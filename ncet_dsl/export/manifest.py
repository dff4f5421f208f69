"""The schema of an archive's manifest, version 1."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    FailFast,
    Field,
    JsonValue,
    WrapValidator,
    model_validator,
)

FORMAT = "ncet-dsl graph"
VERSION = 1

Size = Annotated[int, Field(ge=0, lt=1 << 63)]
Sizes = Annotated[list[Size], Field(max_length=32, fail_fast=True)]
Item = TypeVar("Item")


def _entry_by_entry(value: Any, check: Callable[[Any], Any]) -> Any:
    if not isinstance(value, dict):
        return check(value)
    return {name: check({name: item})[name] for name, item in value.items()}


# These stop at the first problem. Otherwise pydantic keeps them all, and millions take gigabytes.
Listed = Annotated[list[Item], FailFast()]
Named = Annotated[dict[str, Item], WrapValidator(_entry_by_entry)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _check_length(cls, data: Any) -> Any:
        if isinstance(data, dict) and len(data) > 2 * len(cls.model_fields):
            raise ValueError("there are too many fields")
        return data


class ArrayRecord(_Record):
    """The layout of the member `arrays/<position in the list>`: raw bytes in C order."""

    dtype: Literal["<f8", "<i8", "|b1"]
    shape: Sizes


class SourceRecord(_Record):
    file: str
    line: int
    text: str


class NodeRecord(_Record):
    name: str
    operator: str
    attributes: dict[str, JsonValue]
    arrays: Named[Size]
    """The attributes that are arrays, by their position in the list of arrays."""
    operands: Listed[str]
    shape: Sizes
    scope: str
    source: SourceRecord | None


class ParameterRecord(_Record):
    array: Size
    buffer: bool
    fixed: bool


class BoxRecord(_Record):
    lower: Size
    upper: Size


class Manifest(_Record):
    format: str
    version: int
    arrays: Listed[ArrayRecord]
    nodes: Listed[NodeRecord]
    inputs: Listed[str]
    outputs: Named[str]
    parameters: Named[ParameterRecord]
    source_dtype: str
    domain: Named[BoxRecord]

    @model_validator(mode="after")
    def _check_uses(self) -> Self:
        """Otherwise a small file could have one large array copied without end."""
        uses = [position for node in self.nodes for position in node.arrays.values()]
        uses += [entry.array for entry in self.parameters.values()]
        uses += [end for box in self.domain.values() for end in (box.lower, box.upper)]
        if sorted(uses) != list(range(len(self.arrays))):
            raise ValueError("each array must be used exactly once")
        return self
