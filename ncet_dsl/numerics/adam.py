"""The one gradient optimiser, for the multipliers of bounds and for the points of attacks."""

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.backends import namespace


class Adam:
    """Adam's moves for one array, which are independent of the gradients' scale.

    Args:
        momentum: How much of the mean gradient is kept at each step.
        memory: The same for the mean squared gradient.
        lookahead: An extra weight on the latest gradient, which damps the swings about a kink.
    """

    def __init__(self, momentum: float, memory: float, lookahead: float = 0.0) -> None:
        self._momentum, self._memory, self._lookahead = momentum, memory, lookahead
        self._count = 0

    def step(self, gradient: Array, rate: float) -> Array:
        """A move along the gradient, of about `rate` in each element."""
        xp = namespace(gradient)
        # The sums are kept unnormalised, which saves passes over the arrays.
        if self._count:
            self._sum *= self._momentum
            self._sum += gradient
            self._squares *= self._memory
            self._squares += xp.square(gradient)
        else:
            self._sum: Array = 1.0 * gradient
            # The floor decays too, and must not reach zero or the slow subnormal numbers.
            self._squares: Array = xp.square(gradient) + xp.finfo(gradient.dtype).tiny ** 0.8
        self._count += 1
        terms = (1 - self._momentum**self._count) / (1 - self._momentum)
        squared_terms = (1 - self._memory**self._count) / (1 - self._memory)
        move = self._lookahead * gradient
        move += self._sum
        move /= xp.sqrt(self._squares)
        move *= float(rate * squared_terms**0.5 / terms)
        return move
