"""The types in which `reveal_type` shows a shape. Nothing here has a use at run time."""

from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

Known_co = TypeVar("Known_co", covariant=True, default=Any)
"""A `Ref`'s shape within `reveal_type`, and `Any` everywhere else."""

if TYPE_CHECKING:

    class Dims(Generic[Known_co]):
        """A shape, as in `Ref[Dims[Literal['c h w']]]`."""
