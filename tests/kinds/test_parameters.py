"""Parameters that are fixed, whole, shares or angles."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY
from scipy import stats
from verbs import BOUNDS, TRUTH, assert_same

import rankest_jax as rk

NOISE = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(40) + 0.5) / 40))
ANGLES = np.arange(40) * np.pi / 5


def shifted(key, theta):
    return theta["b"] + theta["s"] * jax.random.normal(key, (40,))


def wave(key, theta):
    return jnp.sin(ANGLES + theta["phase"]) + jax.random.normal(key, (40,))


def draws(key, theta):
    return (jax.random.uniform(key, (200, 1)) > theta["w"].cumsum()[:-1]).sum(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rk.Model(shifted, BOUNDS | {"s": 1.5}),
        lambda: rk.Model(shifted, BOUNDS | {"s": (1.5, 1.5)}),
        lambda: pickle.loads(pickle.dumps(rk.Model(shifted, BOUNDS | {"s": (0.1, 9)}).fix(s=1.5))),
    ],
)
def test_a_fixed_parameter_is_as_good_as_none(make):
    plain, data = rk.Model(lambda key, t: shifted(key, t | {"s": 1.5}), BOUNDS), 2 + 1.5 * NOISE
    for verb, more in [(rk.fit, ()), (rk.reference_values, (TRUTH,))]:
        found, expected = (verb(KEY, model, data, *more, m=40) for model in (make(), plain))
        assert_same(found, expected)


def test_the_users_functions_see_a_fixed_parameter_and_a_wrong_one_is_refused():
    model = rk.Model(shifted, BOUNDS | {"s": (0.1, 9)}, constraint=lambda t: t["b"] < 2 * t["s"])
    fixed, data = model.fix(s=1.5), 2 + 1.5 * NOISE
    result = rk.fit(KEY, fixed, data, derived={"ratio": lambda t: t["b"] / t["s"]})
    assert result.derived["ratio"] == pytest.approx(result.theta["b"] / 1.5)
    assert rk.rank(KEY, fixed, data, {"b": 2.0, "s": 1.5}) == rk.rank(KEY, fixed, data, {"b": 2.0})
    assert fixed.compiled is model.fix(s=2.5).compiled
    for theta, words in [({"b": 2.0, "s": 1.0}, "fixed at 1.5"), ({"b": 4.0}, "constraint")]:
        with pytest.raises(ValueError, match=words):
            rk.rank(KEY, fixed, data, theta)
    for values, words in [
        ({"s": 20.0}, "outside"),
        ({"t": 1}, "free"),
        ({"b": 1, "s": 1}, "Every"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fix(**values)
    runs = jax.vmap(lambda s: model.fix(s=s).simulate(KEY, {"b": 0.0}))(jnp.array([1.0, 3.0]))
    np.testing.assert_allclose(runs[1], 3 * runs[0], rtol=1e-6)


def test_equal_bounds_hold_one_entry_of_an_array():
    model = rk.Model(
        lambda k, t: shifted(k, {"b": t["v"][1], "s": t["v"][0]}), {"v": ([2, -9], [2, 9])}
    )
    result = rk.fit(KEY, model, 1 + 2 * NOISE)
    assert result.low[0] == result.vector[0] == result.high[0] == 2 and result.stderr["v"][0] == 0
    assert result.stderr["v"][1] == pytest.approx(2 / 40**0.5, rel=0.2)
    assert result.low[1] < 1 < result.high[1]


@pytest.mark.parametrize(("step", "ends"), [(2.0, [7, 7]), (0.125, [5, 9])])
def test_an_integer_index_gets_whole_numbers(step, ends):
    def simulate(key, theta):
        return (step * jnp.arange(20))[theta["k"]] + jax.random.normal(key, (40,))

    model, data = rk.Model(simulate, {"k": rk.Integer(0, 19)}), 7 * step + NOISE
    result = rk.fit(KEY, model, data)
    assert result.ok and result.theta["k"] == 7 and [*result.low, *result.high] == ends
    region = rk.region(KEY, model, data)
    assert region.grid["k"][region.mask].tolist() == list(range(ends[0], ends[1] + 1))


def test_an_integer_sets_a_size_in_numpy():
    def simulate(rng, theta):
        assert type(theta["n"]) is int
        return rng.exponential(theta["scale"], (60, theta["n"])).sum(1)

    model = rk.Model.from_numpy(simulate, {"n": rk.Integer(1, 15), "scale": (0.1, 10)})
    data = np.random.default_rng(0).permutation(stats.gamma.ppf((np.arange(60) + 0.5) / 60, 3))
    result = rk.fit(KEY, model, data, progress=False)
    assert result.ok and result.theta["n"] == 3 and result.theta["scale"] == pytest.approx(1, 0.05)


def test_what_has_no_meaning_for_an_integer_is_refused():
    model = rk.Model(shifted, {"b": rk.Integer(-5, 5), "s": (0.1, 9)})
    theta, mmd = {"b": 0.0, "s": 1.0}, rk.references.mmd()
    faults = {
        "whole number": lambda: rk.rank(KEY, model, NOISE, theta | {"b": 0.5}),
        "whole numbers": lambda: rk.region(KEY, model, NOISE, grid={"b": [0.5], "s": [1]}),
        "no derivative": lambda: jax.grad(rk.smoothed_rank, 3)(
            KEY, model, NOISE, theta, reference=mmd
        ),
        "needs a slope": lambda: rk.estimate(KEY, model, NOISE, reference=rk.references.score(min)),
        "mask the rest": lambda: rk.Model(
            lambda k, t: jax.random.normal(k, (t["n"],)), {"n": rk.Integer(1, 5)}
        ),
        "must be whole": lambda: rk.Model(shifted, {"b": rk.Integer(0.5, 3), "s": 1}),
    }
    for words, call in faults.items():
        with pytest.raises((ValueError, TypeError), match=words):
            call()


def test_shares_get_an_interval_each():
    model, counts = rk.Model(draws, {"w": rk.Simplex(4)}), np.array([20, 40, 60, 80])
    result, shares = rk.fit(KEY, model, np.repeat(np.arange(4), counts)), counts / 200
    errors = np.sqrt(shares * (1 - shares) / 200)
    assert result.ok and result.theta["w"].sum() == pytest.approx(1)
    assert (abs(result.theta["w"] - shares) < 0.7 * errors).all()
    np.testing.assert_allclose(np.diff(result.intervals["w"], axis=0)[0], 4.3 * errors, rtol=0.25)
    np.testing.assert_allclose(result.stderr["w"], errors, rtol=0.25)
    assert list(result.to_frame().index) == [f"w[{i}]" for i in range(4)]
    with pytest.raises(ValueError, match="sum to 1"):
        rk.rank(KEY, model, np.zeros(200), {"w": [0.3] * 4})


def test_the_interval_of_a_phase_passes_the_seam():
    model, design = rk.Model(wave, {"phase": rk.Circle(0, 2 * np.pi)}), np.exp(1j * ANGLES)
    noise = NOISE - (design * (design.conj() @ NOISE) / 20).real
    data = np.sin(ANGLES + 6.2) + noise
    result = rk.fit(KEY, model, data)
    assert result.ok and result.modes == 1 and abs(result.vector[0] - 6.2) < 0.08
    assert result.high[0] > 2 * np.pi and 0.7 < result.high[0] - result.low[0] < 1.3
    assert rk.rank(KEY, model, data, {"phase": -0.3}) == rk.rank(
        KEY, model, data, {"phase": 2 * np.pi - 0.3}
    )
    faint = rk.Model(lambda k, t: wave(k, t) / 100 + jax.random.normal(k, (40,)), model.bounds)
    whole = rk.fit(KEY, faint, NOISE)
    assert whole.high[0] - whole.low[0] == pytest.approx(2 * np.pi)
