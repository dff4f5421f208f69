"""The types that carry shapes through mypy. Nothing here has a use at run time."""

from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

Known_co = TypeVar("Known_co", covariant=True, default=Any)
"""What the plugin knows of a value. Without the plugin it is always `Any`."""

if TYPE_CHECKING:

    class Dims(Any, Generic[Known_co]):  # type: ignore[misc]
        """A shape, as in `Ref[Dims[Literal['c h w']]]`.

        The base `Any` makes mypy accept each shape in the place of any other while it still tells
        them apart. So every complaint is the plugin's, which knows what a name may stand for.
        """

    class Checks:
        """The calls that the plugin puts around returned and assigned values, to see them."""

        def returned(self, value: Any) -> Any: ...

        def assigned(self, value: Any, declared: Any) -> Any: ...
