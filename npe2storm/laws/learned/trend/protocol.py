"""What the estimator needs of a trend: one coordinate of the next state, as a function of z."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from npe2storm.arrays import Floats, Ints


class Trend(Protocol):
    @property
    def parameters(self) -> int:
        """How many were fitted."""

    def __call__(self, z: Floats) -> Floats:
        """Its value at each row of `z`."""

    def interval(self, z: Floats, sigmas: float, samples: int) -> Floats:
        """Rows: its value, and the ends of its confidence interval. `samples` is how many the residuals'
        law has: an error common to all of them moves into the residuals, and cancels."""

    def replicas(self, z: Floats, residual: Floats, signs: Floats) -> Sequence["Trend"]:
        """Trends that differ from it as fits to fresh samples would; one for each column of `signs`."""

    def pieces(self, z: Floats) -> Iterator[tuple["Trend", Ints]]:
        """Each part on which it is smooth, with the indices of the points there."""
