"""The sums behind the default reference, against float64 NumPy at large, odd sizes."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from rankest_jax.features.dependence import serial_count, serial_products
from rankest_jax.features.lags import Lags, correlations, furthest, short_lags, spectra
from rankest_jax.features.marginals import Marginals
from rankest_jax.references import _skewness

pytestmark = pytest.mark.optimised
RNG = np.random.default_rng


def serial_oracle(x, season):
    def past(values, first, span=1):
        return np.convolve(values, np.repeat([0, 1 / span], [first, span]))[: len(x)]

    reach = min(max(len(x) // 4, 1), 32)
    spans = [span for span in (1, 2, 4, 8, 16, 32) if span <= reach]
    size, surplus, bounded = np.log(1 + 2 * x**2) - 0.8, x**2 - 1, x / np.sqrt(1 + x**2)
    terms = [x * past(x, span, span) for span in spans[3:]]
    terms += [size * past(size, span, span) for span in spans]
    terms += [surplus * 2 / (2 + past(surplus, 1, span)) for span in spans]
    terms += [bounded * past(bounded, 1), bounded * past(size, 1), size * past(bounded, 1)]
    rows, pairs = np.arange(len(x)), (x + past(x, 1)) / 2
    for back in np.minimum([0, season, 2 * season], furthest(len(x))):
        closeness = np.clip(1 - np.minimum(rows - back, rows[::-1]) / (4 * season), 0, 1)
        terms.append(x * past(x, back) * closeness**2)
    for means in (pairs, (pairs + past(pairs, min(2, reach))) / 2):
        terms += [2 * means / np.hypot(1, 2 * means), 4 * means**2 / (1 + 4 * means**2)]
    return np.mean(terms, 1)


def lag_oracle(now, past, correlation):
    return now @ past - correlation**3 / (1 + correlation**2) * (now @ now + past @ past)


@pytest.mark.parametrize("length", [3, 4099])
def test_serial_products(length):
    runs = RNG(0).normal(size=(9, 2, length))
    places = np.vstack([short_lags(2, length).places[1:], [1, 0, furthest(length)]])
    lags = Lags(places, np.linspace(-0.9, 0.8, len(places)))
    expected = [
        [
            lag_oracle(run[now, k:], run[past, :-k], correlation) / length
            for (now, past, k), correlation in zip(*lags, strict=True)
        ]
        + [term for series in run for term in serial_oracle(series, places[0, 2])]
        for run in runs
    ]
    found = jax.jit(jax.vmap(serial_products, (0, None)))(runs[:, :, None], lags)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert serial_count(2, length) == len(expected[0])


def test_correlations_at_all_lags_have_a_mean_of_zero_over_the_orders_of_the_rows():
    values = RNG(0).exponential(size=(2, 6))
    orders = stats.zscore(values, 1)[:, list(itertools.permutations(range(6)))].swapaxes(0, 1)
    found = np.asarray(correlations(spectra(orders)))
    np.testing.assert_allclose(found.mean(0), 0, atol=1e-5)
    plain = (orders[:, 0, 2:] * orders[:, 1, :-2]).sum(1) / 2
    np.testing.assert_allclose(found[:, 0, 1, 1], plain - plain.mean(), atol=1e-5)


@pytest.mark.parametrize("length", [4099, 2 * 70_001])
def test_marginals(length):
    runs = np.float32(RNG(1).normal(size=(3, 2, length)))
    tuned = jax.tree.map(lambda part: part[0], Marginals.of(runs[None], 7))
    centre, scale, low, high, knots, widths = map(np.float64, tuned)
    scaled = (np.float64(runs) - centre) / scale
    usual, ramp = np.clip(scaled, low, high), np.clip((scaled[:, :, None] - knots) / widths, -1, 1)
    extremes = [x / np.hypot(1, x) for x in (scaled.min(2), scaled.max(2))]
    steps = (1.5 * ramp - 0.5 * ramp**3).mean(-1).reshape(3, -1)
    moments = usual.mean(2), (usual**2).mean(2)
    expected = np.hstack([*moments, *extremes, np.log(usual.var(2) + 1e-3), steps])
    np.testing.assert_allclose(jax.jit(jax.vmap(tuned))(runs), expected, atol=3e-5)


def test_skewness_is_taken_out_in_bounded_memory(monkeypatch):
    def correct(scores, extras):
        return _skewness.unskewed_square(
            scores[None], extras[None], np.ones((1, len(extras)), bool)
        )[0]

    many = jax.ShapeDtypeStruct((400_001, 50), "float32")
    assert jax.jit(correct).lower(many, many).compile().memory_analysis().temp_size_in_bytes < 5e8

    monkeypatch.setattr(_skewness, "_PRODUCTS", 2**16)
    scores = RNG(2).exponential(size=(32_769, 5)) - 1
    square, moments = (scores**2).sum(1), np.einsum("ni,nj,nk->ijk", *[scores] * 3) / len(scores)
    cubic = np.einsum("ijk,ni,nj,nk->n", moments, *[scores] * 3)
    expected = square * np.exp(-np.tanh(cubic / square / 3))
    np.testing.assert_allclose(jax.jit(correct)(scores, scores), expected, rtol=5e-3)
