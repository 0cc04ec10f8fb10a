"""The trend of a variable that moves by a known rule."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from npe2storm.arrays import Floats, Ints
from npe2storm.laws.learned.trend.protocol import Trend
from npe2storm.laws.rules import Rule


@dataclass(frozen=True, eq=False)
class Ruled:
    rule: Rule
    followed: Trend | None  # its share of that one's error is all that is uncertain

    @property
    def parameters(self) -> int:
        return 0

    def __call__(self, z: Floats) -> Floats:
        return self._known(z) + (self.rule.share * self.followed(z) if self.followed else 0)

    def interval(self, z: Floats, sigmas: float, samples: int) -> Floats:
        ends = self.followed.interval(z, sigmas, samples) if self.followed else np.zeros((3, 1))
        return self._known(z) + self.rule.share * ends

    def replicas(self, z: Floats, residual: Floats, signs: Floats) -> list["Ruled"]:
        """A follower's residuals are a share of those that it follows."""
        if self.followed is None:
            return [self] * signs.shape[1]
        return [
            Ruled(self.rule, each) for each in self.followed.replicas(z, residual / self.rule.share, signs)
        ]

    def pieces(self, z: Floats) -> Iterator[tuple[Trend, Ints]]:
        yield self, np.arange(len(z))

    def _known(self, z: Floats) -> Floats:
        return z @ self.rule.weights + self.rule.offset
