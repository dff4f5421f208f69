"""`ncet-dsl export`."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import ncet_dsl as nd
from ncet_import.cli.boxes import required_box
from ncet_import.cli.networks import read_network, refuse_overwriting
from ncet_import.cli.reports import Report

_FORMATS = {".ncet": "archive", ".onnx": "onnx", ".onnx.gz": "onnx", ".mps": "mps", ".lp": "lp"}
_APPLIES_TO = {"dtype": ("onnx",), "opset": ("onnx",)} | dict.fromkeys(
    ("box", "lower", "upper", "maximize", "minimize"), ("mps", "lp")
)


def run(options: Namespace) -> Report:
    path, chosen = options.output, _format(options)
    refuse_overwriting(path, options.network)
    graph = read_network(options.network, options)
    data: dict[str, Any] = {"output": str(path), "format": chosen}
    if chosen == "archive":
        nd.save(graph, path)
    elif chosen == "onnx":
        nd.to_onnx(graph, path, dtype=options.dtype or "float32", opset=options.opset)
    else:
        encoding = nd.form_milp(graph, required_box(graph, options))
        columns = encoding.write(
            path,
            objective=options.maximize or options.minimize,
            sense="maximize" if options.maximize else "minimize",
        )
        data["stats"] = asdict(encoding.stats)
        data["columns"] = {name: asdict(column) for name, column in columns.items()}
    return Report(f"wrote {path}", data)


def _format(options: Namespace) -> str:
    name = options.output.name.lower()
    chosen = next((kind for suffix, kind in _FORMATS.items() if name.endswith(suffix)), None)
    if chosen is None:
        raise nd.ArgumentError(f"{options.output} must end in one of {', '.join(_FORMATS)}")
    for option, formats in _APPLIES_TO.items():
        if getattr(options, option) is not None and chosen not in formats:
            raise nd.ArgumentError(f"--{option} applies only to {' and '.join(formats)} files")
    return chosen
