"""Sets of samples from which a step takes its residual, each by weights of its own."""

from collections.abc import Sequence

import numpy as np

from npe2storm.arrays import Edges, Floats, Ints


class Urns:
    """Their members lie end to end. A *slot* is one sample in one urn."""

    def __init__(self, members: Sequence[tuple[Ints, Floats]]) -> None:
        """Each urn's samples, and their weights."""
        self.sample = np.concatenate([samples for samples, _ in members])
        self.urn = np.repeat(
            np.arange(len(members), dtype=np.int32), [len(samples) for samples, _ in members]
        )
        weight = np.concatenate([weights for _, weights in members], dtype=float)
        self.chance = weight / np.bincount(self.urn, weight)[self.urn]
        self._ends = self.chance.cumsum()[:-1]  # urn k's fill [k, k + 1)
        self._even = len(members[0][0]) if np.ptp(members[0][1]) == 0 else 0

    def drawn(self, urn: Ints, luck: Floats) -> Ints:
        """The slots that numbers in [0, 1) pick."""
        if not self._even:
            return self._searched(urn, luck)
        slots = (luck * self._even).astype(np.intp)
        if urn.any():
            slots[urn > 0] = self._searched(urn[urn > 0], luck[urn > 0])
        return slots

    def _searched(self, urn: Ints, luck: Floats) -> Ints:
        return Edges(self._ends).search(urn + luck.clip(1e-7, 1 - 1e-7))  # clear of the sums' rounding
