"""Parameters that have no score, or one that levels off: a change point and a frequency."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY
from scipy import signal, stats

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.search import roots

pytestmark = pytest.mark.optimised
KEYS = jax.random.split(KEY, 4)


def wave(key, theta):
    curve = theta["A"] * jnp.sin(2 * jnp.pi * theta["f"] * jnp.arange(100) + theta["phase"])
    return curve + theta["sigma"] * jax.random.normal(key, (100,))


def step(key, theta):
    level = jnp.where(jnp.arange(200) < theta["at"], theta["before"], theta["after"])
    return level + jax.random.normal(key, (200,))


WAVE = rk.Model(wave, {"A": (0, 10), "f": (0.01, 0.5), "phase": (0, 6.3), "sigma": (0.1, 5)})
STEP = rk.Model(step, {"at": (1, 199), "before": (-5, 5), "after": (-5, 5)})
STEP_TRUTH = {"at": 60.5, "before": 0.0, "after": 2.0}


@pytest.mark.parametrize("amplitude", [1.0, 3.0])
def test_a_sinusoid_gets_the_frequency_of_the_periodogram(amplitude):
    for key in KEYS:
        data = WAVE.simulate(key, {"A": amplitude, "f": 0.123, "phase": 3.0, "sigma": 1.0})
        frequencies, power = signal.periodogram(np.float64(data), nfft=2**14)
        result = rk.fit(key, WAVE, data)
        assert abs(result.theta["f"] - frequencies[power.argmax()]) < 0.002
        assert amplitude == 1 or result.intervals["A"][0] > 2


@on_host()
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_root_where_parameters_have_no_effect_loses_to_one_that_fits(order):
    blank = roots.no_roots(np.zeros((1, 4)), steps=1)
    found = [
        blank._replace(
            site=blank.site._replace(r_factor=np.diag(slopes)[None], surprise=np.array([surprise])),
            converged=np.array([True]),
        )
        for slopes, surprise in [([70.0, 2000, 50, 60], 2.5), ([0.1, 0.1, 0.1, 60], 0.5)]
    ]
    search = roots._Attempts(roots.no_roots(np.zeros((2, 4)), steps=1), 0, 0, 0, None, True)
    for place in order:
        search = roots._with_root(search, found[place], has_init=False)
    assert order[search.best] == 0


def test_a_search_leaves_an_amplitude_of_zero_that_it_met_at_the_opposite_phase():
    angles = np.linspace(0, 6 * np.pi, 60, endpoint=False)
    bounds = {"A": (0, 5), "phase": rk.Circle(0, 2 * np.pi)}
    model = rk.Model.from_numpy(
        lambda rng, t: t["A"] * np.sin(angles + t["phase"]) + rng.normal(size=60), bounds
    )
    design = np.column_stack([np.sin(angles), np.cos(angles)])
    for key in KEYS:
        noise = np.float64(model.simulate(key, {"A": 0.0, "phase": 0.0}))
        # Least squares gives this data an amplitude of 0.65 and a phase of π/2.
        data = noise - design @ np.linalg.lstsq(design, noise)[0] + 0.65 * np.cos(angles)
        found = rk.estimate(key, model, data, init={"A": 0.5, "phase": 1.5 * np.pi})
        np.testing.assert_allclose(found.vector, [0.65, np.pi / 2], atol=0.3)


def test_a_wave_rules_out_no_wave_at_any_frequency():
    for key, frequency in zip(KEYS, [0.02, 0.2, 0.3, 0.45], strict=True):
        data = WAVE.simulate(key, {"A": 3.0, "f": 0.123, "phase": 3.0, "sigma": 1.0})
        flat = {"A": 0.01, "f": frequency, "phase": 1.0, "sigma": float(data.std())}
        assert rk.pvalue(key, WAVE, data, flat) <= 0.01


@pytest.mark.parametrize("exact", [True, False])
def test_the_interval_of_a_change_point_closes(exact):
    fits = [rk.fit(key, STEP, STEP.simulate(key, STEP_TRUTH), exact=exact) for key in KEYS]
    ends = np.array([fit.intervals["at"] for fit in fits])
    assert np.abs(ends - 60.5).max() < 25 and np.median(np.diff(ends)) < 10


def test_rivals_do_not_cut_the_approximate_interval_of_a_parameter_that_moves_with_another():
    doses = np.linspace(0, 10, 120)

    def plateau(key, theta):
        rise = theta["slope"] * jnp.minimum(doses - theta["knot"], 0)
        return theta["top"] + rise + jax.random.normal(key, doses.shape)

    model = rk.Model(plateau, {"top": (0, 20), "slope": (0, 5), "knot": (1, 9)})
    truth = {"top": 10.0, "slope": 1.2, "knot": 4.0}
    fits = [rk.fit(key, model, model.simulate(key, truth), exact=False) for key in KEYS]
    slopes = np.column_stack([doses**0, np.minimum(doses - 4, 0), -1.2 * (doses < 4)])
    usual = 2 * 1.96 * np.linalg.inv(slopes.T @ slopes)[1, 1] ** 0.5
    assert np.mean([np.diff(fit.intervals["slope"]) for fit in fits]) > 0.85 * usual


def test_ranks_are_uniform_with_rivals():
    ranks = rk.coverage(KEY, STEP, STEP_TRUTH, repeats=150, m=5, level=0.8).ranks
    assert stats.chisquare(np.bincount(ranks, minlength=6)[1:]).pvalue > 0.001
