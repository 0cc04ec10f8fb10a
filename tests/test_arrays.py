import numpy as np
import pytest

from npe2storm.arrays import Edges, quantiles


@pytest.mark.parametrize("shape", [(1,), (2,), (1001,), (300, 3)])
@pytest.mark.parametrize("levels", [0.5, 1, [0, 0.013, 0.9, 1]])
def test_quantiles_are_numpys(shape, levels):
    values = np.random.default_rng(0).standard_cauchy(shape)
    expected = np.quantile(values, levels, axis=0)
    np.testing.assert_allclose(quantiles(values, levels), expected, 1e-12, strict=True)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize(
    "edges",
    [
        [],
        [0.3],
        [1] * 5,
        np.linspace(-1, 1, 21),
        [-np.inf, 0, 1, 2],
        [-2, 0, 0, 1e-9, 1],
        np.arange(9) * 1e-7,
        np.linspace(-3, 3, 500),
    ],
)
def test_a_search_by_buckets_is_numpys(edges, offset, side):
    edges, rng = np.array(edges, float) + offset, np.random.default_rng(0)
    beside = [np.nextafter(edges, end) for end in (-np.inf, np.inf)]
    values = np.r_[edges, *beside, np.nan, np.inf, -np.inf, 1e308, -1e308, rng.normal(offset, 2, 3000)]
    for asked in (values, np.c_[values, values[::-1]].T, values[-3000:].astype(np.float32)):
        assert np.array_equal(Edges(edges).search(asked, side), np.searchsorted(edges, asked, side))
