import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from examples import KEY, MMD, NORMAL, TRUTH

import rankest_jax as rk

DATA = np.linspace(-8, 0, 50)
WIDE = rk.Model(lambda key, t: t["b"][0] + jax.random.normal(key, (50,)), {"b": (np.zeros(99), 1)})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"key": 0}, r"jax.random.key\(0\)"),
        ({"key": jax.random.split(KEY)}, "one key"),
        ({"model": len}, "must be a Model"),
        ({"model": WIDE}, "99 parameters.*at most 50"),
        ({"model": rk.models.normal(50, bounds={"sigma": (0, np.inf)})}, "sigma.*Give init="),
        ({"model": rk.Model(NORMAL.simulate, None)}, "Give init="),
        ({"data": np.broadcast_to(0.0, 10**10)}, "the limit is"),
        ({"max_simulations": 0}, "at least 1"),
        ({"progress": "yes"}, "True, False or None"),
        ({"data": DATA[:49]}, r"\(49,\).*\(50,\)"),
        ({"data": []}, "empty"),
        ({"data": ["a"] * 50}, "must hold numbers"),
        ({"data": np.where(np.arange(50) == 7, np.nan, DATA)}, r"index \[7\]"),
        ({"data": np.ma.array(DATA, mask=np.arange(50) == 3)}, r"index \[3\]"),
        ({"data": 1e9 + DATA}, "jax_enable_x64"),
        ({"init": {"mu": 0.0, "sigam": 1.0}}, "unknown.*sigam.*lacks.*sigma"),
        ({"init": {"mu": 11.0, "sigma": 1.0}}, "mu = 11, outside"),
        ({"init": {"mu": [1.0, 2.0], "sigma": 1.0}}, "shape"),
        ({"init": [0.0, 1.0]}, "must be a dict"),
        ({"level": 95}, "between 0 and 1"),
        ({"m": 10}, "m >= 20"),
        ({"m": 1}, "at least 2"),
        ({"m": 20.0}, "integer"),
        ({"m": 10**9}, "at most"),
        ({"batch_size": 0}, "at least 1"),
        ({"derived": [len]}, "dict from names"),
        ({"derived": {"mu": lambda theta: 1.0}}, "names a parameter"),
        ({"derived": {"both": lambda theta: list(theta.values())}}, "one number"),
        ({"tau": "linear"}, "tau_linear"),
        ({"reference": rk.references.mmd}, "references.mmd"),
        ({"reference": rk.references.mmd(lags=50)}, "more rows"),
        ({"reference": rk.references.custom(lambda theta, x: x)}, "one number"),
        ({"reference": MMD, "optimizer": rk.optimizers.gauss_newton()}, "needs references.sim"),
        ({"optimizer": optax.adam(0.1)}, "optimizers.gradient"),
    ],
)
def test_fit_refuses(changes, words):
    with pytest.raises((ValueError, TypeError), match=words):
        rk.fit(**{"key": KEY, "model": NORMAL, "data": DATA, **changes})


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"mu": [0.0]}, "lacks"),
        ({"mu": [0.0, 2.0, 1.0], "sigma": [1.0]}, "in order"),
        ({"mu": [[0.0]], "sigma": [1.0]}, "1-D"),
        ({"mu": np.linspace(0, 1, 10**5), "sigma": np.linspace(1, 2, 10**5)}, "coarser"),
    ],
)
def test_region_refuses(grid, words):
    with pytest.raises(ValueError, match=words):
        rk.region(KEY, NORMAL, DATA, grid=grid)


@pytest.mark.parametrize("pair", [(1, 1), (2, 1), (0, np.nan), (np.inf, np.inf), (0, 1, 2), 3])
def test_bad_bounds_are_refused_by_name(pair):
    with pytest.raises(ValueError, match="'rate'"):
        rk.Model(NORMAL.simulate, {"mu": (0, 1), "rate": pair})


def test_a_constraint_is_checked():
    with pytest.raises(ValueError, match="constraint is false"):
        rk.Model(NORMAL.simulate, NORMAL.bounds, constraint=lambda t: t["sigma"] < 0)
    model = rk.Model(NORMAL.simulate, NORMAL.bounds, constraint=lambda t: t["mu"] > 0)
    with pytest.raises(ValueError, match="does not meet"):
        rk.rank(KEY, model, DATA, TRUTH)


def test_too_many_samples_are_refused():
    with pytest.raises(ValueError, match="smaller m"):
        rk.sample(KEY, rk.models.normal(10**6), TRUTH, m=10**5)


def test_a_search_has_no_silent_gradient():
    with pytest.raises(TypeError, match="only estimate with the default"):
        jax.grad(lambda data: rk.estimate(KEY, NORMAL, data, reference=MMD).theta["mu"])(DATA)


@pytest.mark.parametrize(
    ("simulate", "words"),
    [
        (lambda key, t: t["mu"] + jnp.ones(50), "ignores its key"),
        (lambda key, t: t["mu"] + np.random.normal(size=50), "ignores its key"),
        (lambda key, t: np.random.normal(t["mu"], size=50), "from_numpy"),
        (lambda rng, t: rng.normal(t["mu"], size=50), "from_numpy"),
        (lambda key, t: {"x": jax.random.normal(key, (50,))}, "is no dict"),
    ],
)
def test_a_simulator_that_would_mislead_is_refused(simulate, words):
    with pytest.raises((ValueError, TypeError), match=words):
        rk.rank(KEY, rk.Model(simulate, {"mu": (-1, 1)}), DATA, {"mu": 0.0})


def test_a_result_in_place_of_theta_is_pointed_to_its_theta():
    with pytest.raises(TypeError, match=r"got a result\. Give its \.theta"):
        rk.pvalue(KEY, NORMAL, DATA, rk.estimate(KEY, NORMAL, DATA))
