"""Where in the model, and in the user's code, the running operation is."""

import linecache
import os
import re
import sys
from dataclasses import dataclass
from types import FrameType

import torch
from torch import fx, nn

from ncet_dsl.source import SourceLine

_NOT_THE_USERS = frozenset({"torch", "ncet_import", "ncet_dsl", "contextlib", "einops", ""})
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_TRACEBACK_ENTRY = re.compile(r'File "(.*)", line (\d+), in .*\n(.*)')


@dataclass(frozen=True)
class Location:
    """Where in the model an operation runs."""

    path: str
    layer: str
    source: SourceLine


class Locator:
    """Reads the running layer, and the user's line, off the stack."""

    def __init__(self, module: nn.Module) -> None:
        self._paths = {id(child): path for path, child in module.named_modules()}
        self._root = module

    def current(self) -> Location:
        frame: FrameType | None = sys._getframe(1)
        layer, source = None, None
        while frame is not None and (layer is None or source is None):
            code = frame.f_code
            if layer is None and code.co_varnames[:1] == ("self",):
                owner = frame.f_locals.get("self")
                if isinstance(owner, fx.GraphModule) and (
                    place := _exported_location(owner, frame)
                ):
                    return place
                layer = owner if id(owner) in self._paths else None
            package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
            if source is None and package not in _NOT_THE_USERS:
                text = linecache.getline(code.co_filename, frame.f_lineno).strip()
                source = SourceLine(code.co_filename, frame.f_lineno, text)
            frame = frame.f_back
        return self.of(self._root if layer is None else layer, source or SourceLine("<unknown>"))

    def of(self, layer: nn.Module, source: SourceLine) -> Location:
        kind = getattr(layer, "original_name", type(layer).__name__)
        return Location(self._paths[id(layer)], kind, source)


def _exported_location(module: fx.GraphModule, frame: FrameType) -> Location | None:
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
    return Location(path, str(kind).rpartition(".")[2], SourceLine(file, int(line), text.strip()))
