"""The public names and signatures. `python -m tests.support.public_names` records them."""

import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

import ncet_dsl
import ncet_import

SNAPSHOT = Path(__file__).parents[1] / "package" / "public_names.txt"
SPECIAL_METHODS = {"__call__", "__getitem__", "__iter__", "__len__"}
INHERITED = {"Module", "Ref", "TensorMethods"}
MADE_BY_THE_LIBRARY = {"Condition", "Lowering", "MILPEncoding", "Ref", "Term"}


def _signature(function):
    """Without annotations, whose text varies with the versions of Python and NumPy."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


def _class_lines(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("ncet_")]
    if issubclass(cls, BaseException):
        yield f"{path} < {', '.join(base.__name__ for base in cls.__bases__)}"
    elif cls.__name__ in MADE_BY_THE_LIBRARY:
        yield path
    else:
        yield path + (_signature(cls) if any("__init__" in vars(base) for base in ours) else "")
    is_layer = ncet_dsl.layers.Layer in cls.__mro__[1:]  # its options are in its signature
    if is_dataclass(cls) and not is_layer:
        yield from (f"{path}.{f.name}" for f in fields(cls) if not f.name.startswith("_"))
    # What every parameter or layer inherits is listed once, under Ref or Module.
    ours = [
        base for base in ours if cls.__name__ in ("Module", "Ref") or base.__name__ not in INHERITED
    ]
    for name, member in {k: v for base in ours[::-1] for k, v in vars(base).items()}.items():
        if (name.startswith("_") and name not in SPECIAL_METHODS) or (
            is_layer and name == "forward"
        ):
            continue
        if isinstance(member, property | cached_property):
            yield f"{path}.{name}"
        elif inspect.isroutine(member):
            yield f"{path}.{name}{_signature(getattr(cls, name))}"


def _lines(path, value):
    if isinstance(value, ModuleType):
        for name in value.__all__:
            yield from _lines(f"{path}.{name}", getattr(value, name))
    elif inspect.isclass(value):
        yield from _class_lines(path, value)
    else:
        yield path + (_signature(value) if inspect.isroutine(value) else "")


def public_lines():
    return sorted({*_lines("nd", ncet_dsl), *_lines("ni", ncet_import)})


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(public_lines()) + "\n", encoding="utf-8")
