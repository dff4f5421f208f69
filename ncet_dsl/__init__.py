"""Shape-typed neural networks with sound bounds and exact MILPs."""

import lazy_loader

from ncet_dsl.version import __version__ as __version__

# The public names are listed in __init__.pyi and load on first use, which keeps torch, cvxpy
# and even NumPy out of a bare import, and so out of mypy's start-up.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
