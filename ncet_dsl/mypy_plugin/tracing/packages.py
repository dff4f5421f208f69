"""What traced code gets when it imports a package that is not its own.

Only what is listed here ever runs, and none of it reads or writes anything outside the trace.
"""

import importlib
import math
import re
from collections.abc import Mapping
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ncet_dsl
from ncet_dsl import layers
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.mypy_plugin.symbolic.arrays import SPARSE, TORCH, numpy_member
from ncet_dsl.mypy_plugin.symbolic.building import ShapeBuilder, ShapeGraph, parameter
from ncet_dsl.mypy_plugin.symbolic.values import ArrayShape, Opaque, Undecidable, shape_of
from ncet_dsl.mypy_plugin.tracing import configs
from ncet_dsl.mypy_plugin.tracing.attributes import Namespace, UsersNamespace
from ncet_dsl.mypy_plugin.tracing.builtin_names import reveal_type
from ncet_dsl.mypy_plugin.tracing.contracts import Dtype
from ncet_dsl.mypy_plugin.tracing.control import MAX_ROUNDS, listed

_TYPING = """
    Annotated Any Callable ClassVar Dict Final Generic Iterable List Literal Mapping NamedTuple
    Optional Protocol Self Sequence Tuple TypeAlias TypeVar Union
"""
_AS_THEY_ARE = {
    "abc": "ABC",
    "collections": "OrderedDict defaultdict deque namedtuple",
    "collections.abc": "Callable Iterable Iterator Mapping Sequence",
    "contextlib": "contextmanager nullcontext",
    "copy": "copy deepcopy",
    "dataclasses": "KW_ONLY InitVar asdict astuple field replace",
    "enum": "Enum IntEnum StrEnum auto",
    "functools": "cached_property partial reduce wraps",
    "itertools": "accumulate chain count cycle islice pairwise repeat starmap zip_longest",
    "math": "ceil cos e exp floor gcd inf isqrt lcm log log2 log10 pi prod sin sqrt tau",
    "operator": "add itemgetter matmul mul sub",
    "typing": _TYPING,
    "typing_extensions": _TYPING,
}


def _unchanged(value: Any, *args: object, **options: object) -> Any:
    return value


def _transparent(function: Any = None, *args: object, **options: object) -> Any:
    """A decorator that changes no shape, with or without options."""
    return function if callable(function) or isinstance(function, classmethod) else _unchanged


def _product(*factors: Any, repeat: int = 1) -> Any:
    items: list[Any] = [listed(factor) for factor in factors]
    if math.prod(map(len, items)) ** min(repeat, 64) > MAX_ROUNDS**2:
        raise Undecidable
    return product(*items, repeat=repeat)


def _get_const(ref: Ref) -> ArrayShape:
    if isinstance(ref, Opaque):
        raise Undecidable
    return ArrayShape(shape_of(ref))


_TYPING_STAND_INS = {
    "TYPE_CHECKING": True,
    "cast": lambda kind, value: value,
    "reveal_type": reveal_type,
    **dict.fromkeys(("final", "override"), _unchanged),
}
_STAND_INS: dict[str, Mapping[str, Any]] = {
    "abc": {"abstractmethod": _unchanged},
    "beartype": {"beartype": _transparent},
    "dataclasses": {"dataclass": configs.dataclass},
    "functools": dict.fromkeys(("cache", "lru_cache"), _transparent),
    "itertools": {"product": _product},
    "jaxtyping": {
        "jaxtyped": _transparent,
        **dict.fromkeys(("Float", "Float32", "Float64", "Num", "Real", "Shaped"), Dtype("f")),
        **dict.fromkeys(("Int", "Int32", "Int64", "Integer"), Dtype("i")),
        "Bool": Dtype("b"),
    },
    "ncet_dsl": {
        "Builder": ShapeBuilder,
        "Graph": ShapeGraph,
        "get_const": _get_const,
        "typed": _unchanged,
        **dict.fromkeys(("Parameter", "Buffer"), parameter),
        **dict.fromkeys(("evaluate", "apply"), Opaque()),
    },
    "ncet_import": {"load_weights": _unchanged},
    "pydantic": configs.PYDANTIC,
    "scipy": {"sparse": SimpleNamespace(**SPARSE)},
    "scipy.sparse": SPARSE,
    "torch": TORCH,
    "types": {"SimpleNamespace": UsersNamespace},
    "typing": _TYPING_STAND_INS,
    "typing_extensions": _TYPING_STAND_INS,
}


@cache
def _dsl_names() -> frozenset[str]:
    """The public names that come from `dsl/` and `layers/`, found without importing the others."""
    stub = Path(ncet_dsl.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    return frozenset(re.findall(r"^from \.(?:dsl|layers)\.[\w.]+ import (\w+)", stub, re.MULTILINE))


class Package(Namespace):
    """A module that is not the user's."""

    def __init__(self, name: str) -> None:
        self._name = name

    def member(self, name: str) -> Any:
        package, _, path = self._name.partition(".")
        if name in _STAND_INS.get(self._name, ()):
            return _STAND_INS[self._name][name]
        if name in _AS_THEY_ARE.get(self._name, "").split():
            return getattr(importlib.import_module(self._name), name)
        if self._name == "ncet_dsl" and name in _dsl_names():
            return getattr(ncet_dsl, name)
        if self._name == "ncet_dsl.layers" and name in layers.__all__:
            return getattr(layers, name)
        if self._name == "numpy":
            return numpy_member(name)
        if f"{self._name}.{name}" in ("collections.abc", "ncet_dsl.layers"):
            return Package(f"{self._name}.{name}")
        if path and package in ("numpy", "pydantic"):
            return getattr(Package(package).member(path), name)
        raise AttributeError(name)

    def names(self) -> list[str]:
        """The names that `import *` binds, as far as they are followed."""
        listed_here = {"ncet_dsl": _dsl_names(), "ncet_dsl.layers": layers.__all__}
        given = _AS_THEY_ARE.get(self._name, "").split()
        return [*_STAND_INS.get(self._name, ()), *given, *listed_here.get(self._name, ())]
