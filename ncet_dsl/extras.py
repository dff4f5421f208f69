"""Loading of optional dependencies."""

from importlib import import_module
from types import ModuleType

from ncet_dsl.errors import MissingExtraError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra of ours provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module!r}, which could not be imported ({error}). It comes with the "
            f'{extra!r} extra: run pip install ".[{extra}]" in a clone of ncet-dsl.'
        ) from error
