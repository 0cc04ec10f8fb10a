"""A trend that is a user's equation, plus what that misses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.data.equations import values_of
from npe2storm.laws.learned.trend.protocol import Trend
from npe2storm.laws.learned.trend.robust import huber_loss, robust_scale


@dataclass(frozen=True, eq=False)
class Guessed:
    program: tuple  # of an expression over z
    missed: Trend

    @property
    def parameters(self) -> int:
        return self.missed.parameters

    def __call__(self, z: Floats) -> Floats:
        return _guess(self.program, z) + self.missed(z)

    def interval(self, z: Floats, sigmas: float, samples: int) -> Floats:
        return _guess(self.program, z) + self.missed.interval(z, sigmas, samples)

    def replicas(self, z: Floats, residual: Floats, signs: Floats) -> list["Guessed"]:
        return [Guessed(self.program, each) for each in self.missed.replicas(z, residual, signs)]

    def pieces(self, z: Floats) -> Iterator[tuple[Trend, Ints]]:
        return self.missed.pieces(z)


def with_guess(
    program: tuple, fit: Callable[[Floats], Trend], z: Floats, y: Floats, least_scale: float
) -> Trend:
    """An equation that explains the samples worse than none, by Schwarz's criterion, is dropped."""
    trends = Guessed(program, fit(y - _guess(program, z))), fit(y)
    residuals = [y - trend(z) for trend in trends]
    scale = max(min(map(robust_scale, residuals)), least_scale)
    guessed, plain = (
        huber_loss(residual, scale) + np.log(len(z)) * trend.parameters
        for trend, residual in zip(trends, residuals)
    )
    return trends[int(plain < guessed)]


def _guess(program: tuple, z: Floats) -> Floats:
    """Where it is undefined, all is left to be learned."""
    return np.nan_to_num(values_of(program, z), posinf=0, neginf=0)
