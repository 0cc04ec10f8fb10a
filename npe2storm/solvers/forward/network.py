"""A small neural network for values in [0, 1]. It only ever guides a search or a policy, whose result is
then judged by runs, so a poor fit costs width."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from npe2storm.arrays import Floats, Ints, chunks

WIDTH, BATCH, RATE = 64, 256, 5e-3
AT_ONCE = 2048  # points, whose units stay in the processor's cache
NEAR_TIE = 2e-4  # between logits: some hundred times what single precision can do to them


@dataclass(frozen=True, eq=False)
class Network:
    """Two hidden layers of rectified units. It gives logits."""

    centre: Floats
    spread: Floats
    layers: tuple[Floats, ...]  # each one's last row is its bias

    @classmethod
    def fresh(cls, centre: Floats, spread: Floats, outputs: int, rng: np.random.Generator) -> "Network":
        """All outputs start equal, so that they come to differ only as their targets do."""
        sizes = pairwise([len(centre), WIDTH, WIDTH])
        hidden = [rng.normal(0, 1 / np.sqrt(before + 1), (before + 1, after)) for before, after in sizes]
        last = np.repeat(rng.normal(0, 0.1, (WIDTH + 1, 1)), outputs, axis=1)
        return cls(centre, spread, tuple(layer.astype(np.float32) for layer in (*hidden, last)))

    def __call__(self, x: Floats) -> Floats:
        parts = chunks(len(x), AT_ONCE)
        return np.hstack([_passed(self.layers, self._unit(x[part]))[-1] for part in parts]).T

    def best(self, x: Floats) -> Ints:
        """The greatest output's index. Sums go in one order, so that a near tie falls the same way in any
        batch, on any machine, and in a deployed controller."""
        return np.concatenate([self._best(self._unit(x[part])) for part in chunks(len(x), AT_ONCE)])

    def _best(self, unit: Floats) -> Ints:
        logits = _passed(self.layers, unit)[-1]
        top = logits.max(0)
        is_near = logits >= top - NEAR_TIE * (np.abs(top) + np.abs(unit).sum(0))  # terms may cancel
        best, tied = np.arange(len(logits)) @ is_near, np.flatnonzero(is_near.sum(0) != 1)
        for part in chunks(len(tied), 512) if len(tied) else ():  # only these need the slow sums
            units = unit[:-1, tied[part]].T
            for layer in self.layers:
                units = _in_order(units, layer.astype(float), layer is not self.layers[-1])
            best[tied[part]] = units.argmax(1)
        return best

    def first_output(self, x: Floats) -> Floats:
        return self(x)[:, 0]

    def trained(self, x: Floats, targets: Floats, steps: int, rng: np.random.Generator) -> "Network":
        """By Adam on the cross-entropy, at a rate that falls to 0."""
        unit, targets = self._unit(x), np.ascontiguousarray(targets.T, np.float32)
        weights = np.concatenate([layer.ravel() for layer in self.layers])
        gradient, mean, square = np.zeros((3, len(weights)), np.float32)
        layers, slopes = self._shaped(weights), self._shaped(gradient)
        for step, batch in enumerate(rng.integers(len(x), size=(steps, BATCH)), 1):
            values = _passed(layers, unit.take(batch, 1))
            error = (expit(values.pop()) - targets.take(batch, 1)) / BATCH
            for layer, slope, before in zip(layers[::-1], slopes[::-1], values[::-1]):
                np.matmul(before, error.T, out=slope)
                if layer is not layers[0]:
                    error = layer[:-1] @ error * (before[:-1] > 0)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 + 1e-20 - square)
            rate = RATE * min(step / 10, 2 * (1 - step / (steps + 1)), 1) * (1 - 0.99**step) ** 0.5
            weights -= rate * mean / (np.sqrt(square) + 1e-7)
        return Network(self.centre, self.spread, layers)

    def _unit(self, x: Floats) -> Floats:
        """A column for each point, which ends in a 1 for the bias."""
        unit = np.ones((len(self.centre) + 1, len(x)), np.float32)
        unit[:-1] = np.subtract(x.T, self.centre[:, None], order="C") / self.spread[:, None]
        return unit

    def _shaped(self, flat: Floats) -> tuple[Floats, ...]:
        parts = np.split(flat, np.cumsum([layer.size for layer in self.layers[:-1]]))
        return tuple(part.reshape(layer.shape) for part, layer in zip(parts, self.layers))


def _in_order(units: Floats, layer: Floats, is_hidden: bool) -> Floats:
    sums = np.tile(layer[-1], (len(units), 1))
    for unit, weights in zip(units.T.astype(float), layer):
        sums += unit[:, None] * weights
    return (sums.clip(0) if is_hidden else sums).astype(np.float32)


def _passed(layers: tuple[Floats, ...], unit: Floats) -> list[Floats]:
    values = [unit]
    for layer in layers[:-1]:
        after = np.empty((layer.shape[1] + 1, unit.shape[1]), np.float32)
        after[-1] = 1
        np.matmul(layer.T, values[-1], out=after[:-1])
        values.append(np.maximum(after, np.zeros(unit.shape[1], np.float32), out=after))
    return [*values, layers[-1].T @ values[-1]]
