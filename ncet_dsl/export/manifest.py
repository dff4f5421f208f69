"""The schema of an archive's manifest, version 1."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

FORMAT = "ncet-dsl graph"
VERSION = 1

Size = Annotated[int, Field(ge=0, lt=1 << 63)]
Sizes = Annotated[list[Size], Field(max_length=32)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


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
    arrays: dict[str, Size]
    """The attributes that are arrays, by their position in the list of arrays."""
    operands: list[str]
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
    arrays: list[ArrayRecord]
    nodes: list[NodeRecord]
    inputs: list[str]
    outputs: dict[str, str]
    parameters: dict[str, ParameterRecord]
    source_dtype: str
    domain: dict[str, BoxRecord]

    @model_validator(mode="after")
    def _check_uses(self) -> Self:
        """Otherwise a small file could have one large array copied without end."""
        uses = [position for node in self.nodes for position in node.arrays.values()]
        uses += [entry.array for entry in self.parameters.values()]
        uses += [end for box in self.domain.values() for end in (box.lower, box.upper)]
        if sorted(uses) != list(range(len(self.arrays))):
            raise ValueError("each array must be used exactly once")
        return self
