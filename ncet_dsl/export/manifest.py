"""The schema of an archive's manifest, version 1."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

FORMAT = "ncet-dsl graph"
VERSION = 1

Size = Annotated[int, Field(ge=0)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ArrayRecord(_Record):
    """The layout of the member `arrays/<position in the list>`: raw bytes in C order."""

    dtype: Literal["<f8", "<i8", "|b1"]
    shape: Annotated[list[Size], Field(max_length=32)]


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
    shape: list[Size]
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
