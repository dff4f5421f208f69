"""The operations of a model that cannot be imported, and the one error that lists them."""

import linecache
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

import torch
from torch import fx, nn

from ncet_dsl import Operator
from ncet_dsl.errors import (
    ExactnessContractError,
    GraphCaptureError,
    NCETError,
    UnsupportedOperatorError,
)
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Tensor
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.source import SourceLine, located

_NOT_THE_USERS = frozenset({"torch", "ncet_import", "ncet_dsl", "contextlib", "einops", ""})
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_TRACEBACK_ENTRY = re.compile(r'File "(.*)", line (\d+), in .*\n(.*)')
_VERDICTS: dict[type[NCETError], str] = {
    GraphCaptureError: "cannot be captured",
    ExactnessContractError: "has no faithful form",
    UnsupportedOperatorError: "is not implemented",
}


@dataclass(frozen=True)
class Place:
    """Where in the model an operation runs."""

    path: str
    layer: str
    source: SourceLine


class Places:
    """Reads the running layer, and the user's line, off the stack."""

    def __init__(self, module: nn.Module) -> None:
        self._paths = {id(child): path for path, child in module.named_modules()}
        self._root = module

    def current(self) -> Place:
        frame: FrameType | None = sys._getframe(1)
        layer, source = None, None
        while frame is not None and (layer is None or source is None):
            code = frame.f_code
            if layer is None and code.co_varnames[:1] == ("self",):
                owner = frame.f_locals.get("self")
                if isinstance(owner, fx.GraphModule) and (place := _exported_place(owner, frame)):
                    return place
                layer = owner if id(owner) in self._paths else None
            package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
            if source is None and package not in _NOT_THE_USERS:
                text = linecache.getline(code.co_filename, frame.f_lineno).strip()
                source = SourceLine(code.co_filename, frame.f_lineno, text)
            frame = frame.f_back
        return self.of(self._root if layer is None else layer, source or SourceLine("<unknown>"))

    def of(self, layer: nn.Module, source: SourceLine) -> Place:
        kind = getattr(layer, "original_name", type(layer).__name__)
        return Place(self._paths[id(layer)], kind, source)


def _exported_place(module: fx.GraphModule, frame: FrameType) -> Place | None:
    """Where the running line of generated code came from, if the export recorded that."""
    name = linecache.getline(frame.f_code.co_filename, frame.f_lineno).partition("=")[0].strip()
    metas = [node.meta for node in module.graph.nodes if node.name == name]
    meta = metas[0] if metas else {}
    lines = _TRACEBACK_ENTRY.findall(meta.get("stack_trace") or "")
    if not lines or not meta.get("nn_module_stack"):
        return None
    path, kind = list(meta["nn_module_stack"].values())[-1]
    users = [entry for entry in lines if not entry[0].startswith(_TORCH_FOLDER)]
    file, line, text = (users or lines)[-1]
    return Place(path, str(kind).rpartition(".")[2], SourceLine(file, int(line), text.strip()))


@dataclass(frozen=True)
class Offender:
    """An operation, and why it cannot be imported."""

    operation: str
    place: Place
    error: NCETError

    @property
    def kind(self) -> type[NCETError]:
        found = (kind for kind in _VERDICTS if isinstance(self.error, kind))
        return next(found, UnsupportedOperatorError)

    def __str__(self) -> str:
        layer = f"{self.place.path or 'the model'} ({self.place.layer})"
        reason = str(self.error).partition("\n  at ")[0]
        text = f"- {self.operation} in {layer} {_VERDICTS[self.kind]}: {reason}"
        return located(text, self.place.source)


def refusal(offenders: Iterable[Offender]) -> NCETError:
    """One error for all offenders, of the gravest kind among them."""
    distinct = {str(offender): offender.kind for offender in offenders}
    kind = next(kind for kind in _VERDICTS if kind in distinct.values())
    return kind("\n".join(["the model cannot be imported:", *distinct]))


class Refused(Operator):
    """Stands for an offender's result, so that the import goes on and finds the other offenders.

    An offender that no output needs drops out with its node, and is forgiven.
    """

    kind = "refused"
    arity = (1, None)
    sizes: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        return self.sizes

    def evaluate(self, *values: Tensor) -> Tensor:
        raise UnsupportedOperatorError("a refused operation has no value")

    def lower(self, target: Lowering, *operands: Operand) -> int:
        raise UnsupportedOperatorError("a refused operation has no value")
