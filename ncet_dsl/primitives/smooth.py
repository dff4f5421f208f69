"""Smooth curves, applied elementwise."""

from abc import ABC, abstractmethod

import numpy as np

from ncet_dsl.arrays import Array


class SmoothCurve(ABC):
    """A differentiable function of one variable."""

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """The value at `x`."""

    @abstractmethod
    def derivative(self, x: Array) -> Array:
        """The slope at `x`."""


class Square(SmoothCurve):
    def __call__(self, x: Array) -> Array:
        return np.square(x)

    def derivative(self, x: Array) -> Array:
        return 2 * x


class Reciprocal(SmoothCurve):
    def __call__(self, x: Array) -> Array:
        return 1 / x

    def derivative(self, x: Array) -> Array:
        return -np.square(1 / x)
