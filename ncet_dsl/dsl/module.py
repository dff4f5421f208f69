"""Models as classes, whose attributes name their parameters."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from reprlib import recursive_repr
from textwrap import indent
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

from ncet_dsl.arrays import ArrayLike, as_numpy, is_torch, read_only
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.locating import add_user_line, names_user_line
from ncet_dsl.dsl.parameter import RUNNING, Buffer, Parameter, StoredMask
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.sparse import sparse_constant
from ncet_dsl.errors import ArgumentError, GraphError, NCETError
from ncet_dsl.ir.validation import check_name
from ncet_dsl.shapes.dims import SymbolicSize

Arguments = ParamSpec("Arguments")
Result_co = TypeVar("Result_co", covariant=True)


class _HasForward(Protocol[Arguments, Result_co]):
    """Gives a module's call the signature of its `forward`, in any type checker."""

    @property
    def forward(self) -> Callable[Arguments, Result_co]: ...


class Module:
    """A model as a class. Assign its parts in `__init__`, and write `forward` on `Ref`s.

    Modules and `Parameter`s are named by the attributes that hold them, as in PyTorch, also within
    lists, tuples and dicts. A module holds sizes and initial values. When it first meets a `Ref`
    of a builder, it declares all its parameters there, and later calls share them.

    Args:
        name: The prefix of its parameters' names. Within another module it takes the place of the
            attribute's name.
    """

    training = False
    """A graph is a model's evaluation mode."""
    _prefix: str | None = None
    if TYPE_CHECKING:
        forward: Callable[..., Any]

    def __init__(self, *, name: str | None = None) -> None:
        if name is not None:  # object's own method, as the subclass may be a frozen dataclass
            object.__setattr__(self, "_prefix", check_name(name, "a module"))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Every public method, so that `model.decode(z)` names its layers as `model(x)` does.
        methods = {name: value for name, value in vars(cls).items() if not name.startswith("_")}
        entry = "forward" if hasattr(cls, "forward") else "__call__"  # it may come from a mixin
        methods[entry] = inspect.getattr_static(cls, entry)
        for name, method in methods.items():
            is_new = not hasattr(method, "_is_within_module") and method is not Module.__call__
            if inspect.isfunction(method) and is_new:
                setattr(cls, name, _within_module(method, always=name == entry))

    def __call__(
        self: _HasForward[Arguments, Result_co], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result_co:
        """Apply `forward` in the builder of the arguments."""
        return self.forward(*args, **kwargs)

    @names_user_line
    def declare(self, builder: Builder) -> None:
        """Declare all the parameters within the builder's current scope, if that is yet to do.

        A call does this by itself. Do it first if you only call parts, as in `model.encoder(x)`,
        and want their names in the whole model.
        """
        if not isinstance(builder, Builder):
            raise ArgumentError(f"declare takes a Builder, not {type(builder).__name__}")
        state = builder._state
        here = state.scoped(self._prefix) if self._prefix else state.scope
        scopes: dict[int, tuple[object, str]] = {}
        parameters: dict[str, tuple[Parameter, str, str]] = {}
        seen: set[int] = set()

        def visit(module: Module, scope: str) -> None:
            scope = state.modules.get(id(module), (module, scope))[1]
            scopes[id(module)] = module, scope
            for key, part in module._parts():
                name = f"{scope}.{key}" if scope else key
                if isinstance(part, Module):
                    if id(part) not in scopes:
                        visit(part, name)
                elif id(part) not in seen and part not in state.declared:
                    seen.add(id(part))
                    # The builder would let two layers of one size share a weight without a word.
                    if name in state.parameters or name in parameters:
                        raise GraphError(
                            f"the parameter {name!r} belongs to another layer. Give this one a "
                            "name, make both attributes of one nd.Module, or apply the same layer "
                            "again to share its weights."
                        )
                    parameters[name] = part, scope, key

        visit(self, here)
        for parameter, scope, key in parameters.values():
            parameter._declare(builder, scope, key)
        state.modules |= scopes

    def add_module(self, name: str, module: "Module | None") -> None:
        """Set the attribute `name`, as in PyTorch."""
        setattr(self, check_name(name, "a module"), module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set the attribute `name`, as in PyTorch."""
        setattr(self, check_name(name, "a parameter"), param)

    def register_buffer(self, name: str, tensor: ArrayLike, persistent: bool = True) -> None:
        """Set the attribute `name` to a `Buffer`.

        If it is not `persistent`, or is a sparse matrix, it is a constant, which is not loaded. A
        boolean mask stays an array, and loading checks that the checkpoint's is the same.
        """
        value: ArrayLike = sparse_constant(tensor)
        if value is None and tensor is not None:
            value = read_only(as_numpy(tensor, f"buffer {name!r}"))
            if persistent and value.dtype == bool:
                setattr(self, f"_stored_{name}", StoredMask(value, name))
            elif persistent:
                value = Buffer(value)
        setattr(self, check_name(name, "a buffer"), value)

    def eval(self) -> Self:
        """The module itself, which is always in evaluation mode."""
        return self

    if not TYPE_CHECKING:  # a checker would take every name for known

        def __getattr__(self, name):
            if name in ("state_dict", "load_state_dict", "parameters", "named_parameters"):
                raise AttributeError(
                    f"an nd.Module has no {name}, as the weights live in the graph. Build it, then "
                    "use graph.parameters, ni.load_weights(graph, state_dict) or graph.to_torch()."
                )
            return object.__getattribute__(self, name)

    def _members(self) -> Mapping[str, object]:
        """The values that may be or hold modules and parameters, by name."""
        return vars(self)

    def _parts(self) -> "Iterator[tuple[str, Module | Parameter]]":
        for path, value in _leaves(self._members()):
            if isinstance(value, Module | Parameter):
                yield ".".join([*path[:-1], value._prefix or path[-1]]), value
            elif is_torch(value) and value.requires_grad:  # it would be a literal, and never load
                raise ArgumentError(
                    f"{'.'.join(path)!r} of {type(self).__name__} is a parameter of torch. Write "
                    "nd.Parameter in its place."
                )

    def _settings(self) -> str:
        """The constructor's plain arguments that are kept as attributes, unless at the default."""
        settings = []
        for name, formal in inspect.signature(type(self)).parameters.items():
            value = self._prefix if name == "name" else getattr(self, name, formal.default)
            if formal.default is True and not isinstance(value, bool):  # such as the bias
                value = value is not None
            is_plain = isinstance(value, int | float | str | tuple | SymbolicSize)
            if is_plain and repr(value) != repr(formal.default):
                settings.append(f"{name}={value!r}")
        return ", ".join(settings)

    def _shown_parts(self) -> Iterator[tuple[str, str]]:
        return ((key, repr(part)) for key, part in self._parts())

    @recursive_repr()
    def __repr__(self) -> str:
        settings = self._settings()
        parts = [f"({key}): {text}" for key, text in self._shown_parts()]
        if not parts:
            return f"{type(self).__name__}({settings})"
        body = "\n".join(filter(None, [settings, *parts]))
        return f"{type(self).__name__}(\n{indent(body, '  ')}\n)"


def _leaves(
    value: object, path: tuple[str, ...] = (), within: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value within nested lists, tuples, dicts and dataclasses, with the keys to it."""
    items: Iterable[tuple[object, object]]
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    elif is_dataclass(value) and not callable(value):
        items = [(field.name, getattr(value, field.name, None)) for field in fields(value)]
    else:
        yield path, value
        return
    if id(value) not in within:
        for key, item in items:
            yield from _leaves(item, (*path, str(key)), (*within, id(value)))


def _refs_among(arguments: object) -> list[Ref]:
    leaves = (leaf for _, leaf in _leaves(arguments))
    return [leaf for leaf in leaves if isinstance(leaf, Ref) and not isinstance(leaf, Parameter)]


@contextmanager
def _running(module: Module, refs: list[Ref]) -> Iterator[None]:
    """Run the block in the module's scope, with its parameters in the builder of `refs`."""
    outer, outer_builder = RUNNING.get() or (None, None)
    builder = next(filter(None, (ref._interpreter.builder() for ref in refs)), outer_builder)
    if outer is module and outer_builder is builder:
        yield
        return
    with ExitStack() as stack:
        stack.callback(RUNNING.reset, RUNNING.set((module, builder)))
        scope = ""
        if builder is not None:
            state = builder._state
            if id(module) not in state.modules and outer is not None and builder is outer_builder:
                outer.declare(builder)  # its forward may have set the attribute
            if id(module) not in state.modules:
                module.declare(builder)
            scope = state.modules[id(module)][1]
            stack.enter_context(builder.at(state.source, scope=scope))
        try:
            yield
        except NCETError as error:
            add_user_line(error)
            if scope and not hasattr(error, "__notes__"):
                error.add_note(f"  in {scope!r}, a {type(module).__name__}({module._settings()})")
            raise


def _within_module(method: Callable[..., Any], always: bool) -> Callable[..., Any]:
    """A method that is given no `Ref`, such as a helper of `__init__`, runs as it is."""

    @functools.wraps(method)
    def call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        refs = _refs_among((args, kwargs))
        with _running(self, refs) if refs or always else nullcontext():
            return method(self, *args, **kwargs)

    vars(call)["_is_within_module"] = True
    return call
