"""What the portfolio asks of each attack and each complete method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, SlotBounds
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.errors import NCETError
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.problem import Problem


@dataclass(frozen=True, eq=False)
class OpenCases:
    """What the cheap stages leave to the complete methods.

    Attributes:
        problem: Some cases of the incumbent's problem.
        limits: A proven upper bound of each.
        slots: Proven bounds of every value of the program over the input set.
        network: The same cases as a folded network, if they have one. For a single row without
            constraints, it may cover only a face of the box on which the maximum is attained.
    """

    problem: Problem
    limits: Array
    slots: SlotBounds
    network: FoldedNetwork | None


class Method(ABC):
    """Work that can be done a turn at a time.

    Attributes:
        name: What a verdict or result calls it.
        share: Its claim on the time, relative to the other methods'.
        spent: The seconds that its turns have taken.
        obstacle: Why it can do no more, once that is so.
        refusal: The error to raise if that obstacle is a fault of the problem's numbers, and no
            other method succeeds.
        bound: Wherever the objective reaches `level`, it is proven to be at most this.
        level: Parts of the input set below this may have been dropped. It is never above the
            incumbent's threshold.
    """

    def __init__(self, name: str, share: float) -> None:
        self.name, self.share = name, share
        self.spent, self.obstacle = 0.0, ""
        self.refusal: NCETError | None = None
        self.bound, self.level = np.inf, -np.inf

    @abstractmethod
    def run(self, turn: Deadline, deadline: Deadline) -> None:
        """Take a turn, which should end about `turn` and must end by `deadline`."""

    @property
    def claim(self) -> float:
        """Its share as things stand."""
        return self.share

    @property
    def turn_seconds(self) -> float:
        """How long its next turn should be. Infinity means that it has nothing to do for now."""
        return float(np.clip(tuning.TURN_GROWTH * self.spent, *tuning.TURN_SECONDS))


def failure(error: Exception) -> str:
    """An exception as the reason why a search stopped."""
    return str(error) if isinstance(error, NCETError) else f"{type(error).__name__}: {error}"
