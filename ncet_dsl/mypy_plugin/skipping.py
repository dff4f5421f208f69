"""Keeping mypy from reading the large packages that it would reach only through this library."""

from collections.abc import Iterable

from mypy.options import Options

from ncet_dsl.mypy_plugin.sources import LIBRARY

_LARGE_PACKAGES = (
    *("cvxpy", "gurobipy", "highspy", "pyscipopt", "scipy"),
    *("google", "ml_dtypes", "onnx", "onnxruntime", "safetensors", "sklearn", "torch"),
    *("dask", "distributed", "matplotlib", "networkx", "pydantic", "pydantic_core", "tqdm"),
    *("array_api_compat", "beartype", "lazy_loader"),
    *("jax", "mlx", "tensorflow"),  # jaxtyping's
)
_NEEDED_WITH = {"pydantic": "pydantic_core", "pydantic_settings": "pydantic", "onnx": "google"}


class SkippedPackages:
    """Sets `follow_imports = skip` for each large package until the user's code imports it.

    What the user's configuration says of a package's imports stays as it is. Nothing is skipped
    if it sets `ignore_errors = False` for this library, which is how we check the library itself.
    """

    def __init__(self, options: Options) -> None:
        self._follow_imports = options.follow_imports
        self._follow_stubs = options.follow_imports_for_stubs
        self._skipped: dict[str, Options] = {}
        given = options.per_module_options
        is_checked = given.get(f"{LIBRARY[0]}.*", {}).get("ignore_errors") is False
        # Parallel workers would not learn of the user's imports, and after the first edit the
        # daemon would read each skipped module after all, one at a time.
        if is_checked or options.num_workers or options.fine_grained_incremental:
            options.build_per_module_cache()
            return
        packages = [name for name in _LARGE_PACKAGES if not _is_configured(name, options)]
        skip: dict[str, object] = {"follow_imports": "skip", "follow_imports_for_stubs": True}
        added = {f"{name}.*": skip for name in packages}
        added |= {f"{name}.*": {"ignore_errors": True} for name in LIBRARY}
        options.per_module_options = given | {
            key: settings | given.get(key, {}) for key, settings in added.items()
        }
        options.build_per_module_cache()
        options.per_module_options = given  # or mypy would warn that our sections are unused
        self._skipped = {name: options.clone_for_module(name) for name in packages}

    def restore(self, imported: Iterable[str]) -> None:
        """Let mypy read the packages among the `imported` modules after all."""
        for name in imported:
            if options := self._skipped.pop(name, None):
                options.follow_imports = self._follow_imports
                options.follow_imports_for_stubs = self._follow_stubs
            if name in _NEEDED_WITH:
                self.restore([_NEEDED_WITH[name]])


def _is_configured(package: str, options: Options) -> bool:
    return any(
        key != f"{package}.*" or "follow_imports" in settings
        for key, settings in options.per_module_options.items()
        if key.partition(".")[0] == package
    )
