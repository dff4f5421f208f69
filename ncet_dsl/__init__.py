"""Shape-typed neural networks with sound bounds and exact MILPs."""

import lazy_loader

from ncet_dsl.version import __version__ as __version__

# The public names are listed in __init__.pyi and load on first use, which keeps torch, cvxpy
# and even NumPy out of a bare import, and so out of mypy's start-up.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        return _load(name)
    from ncet_dsl.errors import suggestion

    hint = suggestion(name, __all__)
    if name.startswith(("from_", "load_")):
        hint += " The importers and load_weights are in ncet_import."
    elif name[:1].isupper() and name in _load("layers").__all__:
        hint = f" Did you mean 'layers.{name}'?"
    raise AttributeError(f"module 'ncet_dsl' has no attribute {name!r}.{hint}")
