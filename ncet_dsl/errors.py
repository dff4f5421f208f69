"""Every error and warning that the library raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class NCETError(Exception):
    """Base of every error of `ncet_dsl` and `ncet_import`."""


class ArgumentError(NCETError, ValueError, TypeError):
    """An argument or option has a wrong name, type or value."""


class ShapeError(NCETError, ValueError):
    """Shapes do not fit an operator, an annotation or a graph's inputs."""


class InvalidBoundsError(NCETError, ValueError):
    """Bounds are missing, crossed, not finite, misshapen or outside an operator's domain."""


class GraphError(NCETError, ValueError):
    """A graph, or an edit of one, would not be valid."""


class GraphCaptureError(NCETError):
    """A model could not be captured, or the captured graph differs from it."""


class LoweringError(NCETError):
    """An operation cannot be put into the form that was asked for."""


class UnsupportedOperatorError(LoweringError):
    """The operation is not implemented."""


class ExactnessContractError(LoweringError):
    """The operation has no faithful form."""


class FormatError(NCETError, ValueError):
    """A file is missing, damaged, of another format, or past a stated limit."""


class CertificateError(NCETError, ValueError):
    """A certificate cannot be read, or does not prove the claim."""


class WeightsError(NCETError, ValueError):
    """Weights do not match a graph's parameters."""


class ResourceLimitError(NCETError):
    """The work would need more memory than the stated limit."""


class MissingExtraError(NCETError, ImportError):
    """An optional dependency is not installed."""


class BroadcastWarning(UserWarning):
    """A broadcast grew both operands, which is usually a mistake."""


class FloatingPointWarning(UserWarning):
    """An answer over the reals may fail in the model's own dtype, as by giving infinity or NaN."""


class ToleranceWarning(UserWarning):
    """A default tolerance, ours or a solver's, is large beside the values that it applies to."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or nothing if none is near."""
    listed = list(choices)
    matches = [choice for choice in listed if choice.lower() == name.lower()]
    matches = matches or get_close_matches(name, listed, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
