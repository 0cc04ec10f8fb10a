"""The rows of one axis, against a slow twin that tries every centre."""

import numpy as np
import pytest
from scipy.stats import norm

from npe2storm.abstraction.learned.noise import SampledNoise, knots_for
from npe2storm.abstraction.staged.chances import Ruler, chances
from npe2storm.abstraction.staged.hats import hat_rows
from npe2storm.abstraction.staged.motion import Image
from npe2storm.abstraction.staged.tables import Table

EVENLY = (np.arange(200) + 0.5) / 100 - 1


def images(widest):
    rng = np.random.default_rng(0)
    lo, extent = rng.uniform(-8, 8, 60), widest * rng.random(60) ** 3 * (rng.random(60) < 0.9)
    spread = rng.uniform(0, 1.5, 60) * (rng.random(60) < 0.7)
    return Image(lo, lo + extent, spread, lo + extent / 3, spread)


def slowly(image, rows, weights):
    """The least and the greatest of each entry, and its value at the nominal centre."""
    centres = np.c_[np.linspace(image.lo, image.hi, 121).T, image.nominal][rows.row]
    found = weights(centres[..., None] + image.spread[rows.row, None, None] * EVENLY).mean(2)
    return found.min(1), found.max(1), found[:, -1]


def test_hat_weights_are_bounded_exactly():
    rows = hat_rows(image := images(3))
    found = slowly(image, rows, lambda x: (1 - np.abs(x - rows.target[:, None, None])).clip(0))
    assert np.array(rows.bounds) == pytest.approx(np.array(found), abs=0.013)
    assert (rows.lower <= found[0] + 1e-4).all() and (found[1] <= rows.upper + 1e-4).all()
    assert np.bincount(rows.row, found[2]) == pytest.approx(1)


@pytest.mark.parametrize(("widest", "width"), [(0.4, 0.5), (3, 0.5), (3, 2), (3, 8), (12, 1), (60, 6)])
def test_an_interval_holds_its_chance_from_every_centre(widest, width):
    knots, lines = np.linspace(-6, 6, 2001), np.r_[-np.inf, np.arange(-20, 70, width), np.inf]
    noise = Table(knots, np.r_[0, norm.cdf(knots[1:-1]), 1][None], 1.0)
    count = len(lines) - 1
    rows = chances(
        noise,
        image := images(widest),
        Ruler(lines, np.arange(count), np.zeros(count, int), np.zeros(count + 1)),
    )
    a, b = (lines[rows.target + side, None, None] for side in (0, 1))
    least, greatest, nominal = slowly(image, rows, lambda x: norm.cdf(b - x) - norm.cdf(a - x))
    # Between probes, a thin interval's chance is straight to within 3% of its peak.
    slack = 1.035 if width <= 1 else 1
    assert (rows.lower <= least + 1e-4).all() and (greatest <= slack * rows.upper + 1e-4).all()
    assert rows.chance == pytest.approx(nominal, abs=1e-4)
    assert np.sum(rows.upper - rows.lower) < 1.3 * np.sum(greatest - least)


def test_a_smooth_value_needs_a_share_of_the_band_unless_a_gap_parts_the_noise():
    rng, tiny = np.random.default_rng(0), np.array([1e-9])

    def share(w):
        return (
            SampledNoise(w[:, None], None, len(w), 0, [knots_for(w, 300, 1e-9)], tiny, ())
            .marginals[0]
            .smooth_share
        )

    # For V = Phi(e): the deviation of a uniform number, over the integral of sqrt(u (1 - u)).
    assert share(w := rng.normal(size=50_000)) == pytest.approx(12**-0.5 / (np.pi / 8), abs=0.02)
    assert share(w + 12 * (rng.random(len(w)) < 0.01)) > 0.98


def test_a_dense_run_of_knots_still_encloses_its_residuals():
    """As rounding leaves them on an axis without noise. Far from them there is no mass."""
    w, tiny = np.r_[-1.0, np.linspace(0, 3e-9, 2000)], np.array([1e-9])
    (table,) = SampledNoise(w[:, None], None, len(w), 0, [knots_for(w, 300, 1e-9)], tiny, ()).marginals
    assert np.interp([-2e-9, 5e-9], table.knots, table.levels[0]) == pytest.approx([1 / 2001, 1])
