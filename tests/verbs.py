"""Every verb at once, on models with the one parameter `b`, whose true value is 2."""

import chex
import jax
import numpy as np
from examples import KEY

import rankest_jax as rk

BOUNDS, TRUTH = {"b": (-10, 10)}, {"b": 2.0}


def every_verb(model, data, key=KEY, **options):
    options = {"m": 40, **options}
    at_truth = (rk.rank, rk.pvalue, rk.reference_values, rk.smoothed_rank)
    found = {verb.__name__: verb(key, model, data, TRUTH, **options) for verb in at_truth}
    grid = {"b": [-2.0, 0.7, 2.0, 6.0]}
    # An objective is compiled whole, which takes the default reference half a minute.
    quick = {"reference": rk.references.mmd()} | options
    objective = rk.objective(key, model, data, **quick).value(model.to_unit(TRUTH))
    np.testing.assert_allclose(
        objective, rk.smoothed_rank(key, model, data, TRUTH, **quick), 1e-3, 1e-6
    )
    return found | {
        "objective": objective,
        "region": rk.region(key, model, data, grid=grid, progress=False, **options),
        "estimate": rk.estimate(key, model, data, progress=False, **options),
        "fit": rk.fit(key, model, data, progress=False, **options),
        "sample": rk.sample(key, model, TRUTH, m=3),
        "coverage": rk.coverage(key, model, TRUTH, repeats=4, progress=False, **options),
    }


def assert_same(found, expected):
    chex.assert_trees_all_close(*map(jax.tree.leaves, (found, expected)), rtol=1e-5, atol=1e-6)


def assert_near_least_squares(found, design, data):
    """For data that is b · `design` plus standard normal noise in each real or imaginary part."""
    design, data = np.ravel(design), np.ravel(data)
    information = np.vdot(design, design).real
    best, error = np.vdot(design, data).real / information, information**-0.5
    for verb in ("estimate", "fit"):
        assert found[verb].ok and abs(found[verb].theta["b"] - best) < error
    low, high = found["fit"].intervals["b"]
    assert low < best < high and 2 * error < high - low < 8 * error
    assert found["region"].mask.tolist() == [False, False, True, False]
    assert found["pvalue"] > 0.05 and found["rank"] <= 38
    assert found["smoothed_rank"] < 0.95


def noise_across(design):
    """Noise that leaves the least-squares b at its true value, so that every test accepts that."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(design.shape)
    if np.iscomplexobj(design):
        noise = noise + 1j * rng.standard_normal(design.shape)
    return noise - design * np.vdot(design, noise).real / np.vdot(design, design).real
