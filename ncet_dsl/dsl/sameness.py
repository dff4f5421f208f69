"""What `==` gives for two `Ref`s."""

from typing import NoReturn

from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.source import located, user_line


class Sameness:
    """Whether two `Ref`s are one object, as lists and dictionaries need to know.

    It is true or false to Python, but it is no number. A plain bool would pass for a constant, and
    `nd.where(x == y, a, b)` would always be `b`.
    """

    def __init__(self, holds: bool) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds

    def __repr__(self) -> str:
        return repr(self._holds)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        reason = (
            "== and != tell whether two Refs are one object, and do not compare their elements. "
            "Write (x >= y) & (x <= y) for equality."
        )
        raise ExactnessContractError(located(reason, user_line()))

    __array__ = __float__ = __int__ = __invert__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = _refuse
