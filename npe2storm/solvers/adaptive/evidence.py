"""A fit's own samples, set beside its predictions and beside the rows that their steps pass over."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from npe2storm.abstraction.detours import hidden_rows
from npe2storm.arrays import Floats, Ints, thinned
from npe2storm.data.transitions import Transitions
from npe2storm.laws.learned.system_law import Part, coordinates_of
from npe2storm.laws.learned.value_check import Shared, ValueCheck, upper_error
from npe2storm.laws.learned.windows import Field, Span, View
from npe2storm.space.states import StateSpace

MOST_SAMPLES, MOST_DRAWS = 400_000, 2_000_000  # over all fits
DRAWS = 4, 16  # for each sample; K of them add 1/K to the variance of the check


class Evidence:
    """`share` is the part's share of the budget."""

    def __init__(self, part: Part, data: Transitions, share: float, sigmas: float) -> None:
        self.part, self.data, self.sigmas = part, data, sigmas
        some = thinned(len(part.samples), int(MOST_SAMPLES * share) + 1)
        self.rows = part.samples[some]
        self.z = z = coordinates_of(data, self.rows)
        # In a patch the trend's box already allows for all that was seen.
        tested = np.delete(np.arange(len(z)), part.law.patches.at(z)[0] if part.law.patches else [])
        tested = tested if len(tested) else np.arange(len(z))
        draws = int(np.clip(MOST_DRAWS * share / len(tested), *DRAWS))
        drawn, jumps = part.law.draw(z[tested], draws, np.random.default_rng(0))
        jumps = np.c_[part.law.noise.is_jump(part.law.residuals[some][tested]), jumps]
        self._outcomes = np.concatenate([data.y[self.rows[tested], None], drawn], axis=1)
        self.check = ValueCheck(z[tested], None if data.stretch is None else self.rows[tested], jumps, sigmas)

    def outcomes(self, place_of: Callable[[Floats], Ints]) -> Ints:
        """Per sample, the place where it went, and then those of the law's draws."""
        samples, count, d = self._outcomes.shape
        return place_of(self._outcomes.reshape(-1, d)).astype(np.int32).reshape(samples, count)

    def detours(self, space: StateSpace, place_of: Callable[[Floats], Ints]) -> tuple[Ints, Ints] | None:
        """Per sample, the places at the rows passed over, and the place where it ended. A row is -1 if it
        has no reading, or only anticipates the end. None if no step meets labels that its ends do not
        show."""
        if self.data.between is None:
            return None
        hidden = hidden_rows(space, self.data, self.rows)
        if not hidden.any():
            return None
        places = np.full(hidden.shape, -1)
        places[hidden] = place_of(self.data.between[self.rows][hidden])
        return places, place_of(self.data.y[self.rows])

    def local_mean(self, per_sample: Floats, careful: bool) -> Field:
        """If `careful`, an upper confidence bound on it, from the worst window that holds each place."""
        view = self._smoothing
        count, total, squares, cubes = view.window_sums(
            view.binned(
                np.array([np.ones_like(per_sample), per_sample, per_sample**2, np.abs(per_sample) ** 3])
            ),
            1 + careful,
        )
        count = count.clip(1)
        if not careful:
            return Field(view, total / count)
        error = upper_error((squares - total**2 / count).clip(0), cubes / squares.clip(1e-30), self.sigmas)
        return Field(view, view.worst_around((total + error) / count, 2))

    @cached_property
    def _smoothing(self) -> View:
        """Windows two bins wide hold n^(2/3) samples, which balances their error against their bias."""
        varying = tuple(np.flatnonzero(np.ptp(self.z, axis=0) > 0).tolist()) or (0,)
        return View.of(self.z, varying, len(self.z) ** (2 / 3) / 2 ** len(varying))


def greatest(fields: Sequence[Field | Shared], spans: Sequence[Span], inputs: Sequence[Span]) -> Floats:
    """Over the fields, on the mesh of the state's `spans` under one action."""
    at_inputs = [*spans, *inputs]
    found = np.full([len(starts) for starts, _ in at_inputs], -np.inf, np.float32)
    for field in fields:
        np.maximum(found, field.greatest(at_inputs), out=found)
    return found.reshape(found.shape[: len(spans)])
