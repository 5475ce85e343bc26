"""At the true θ the rank is uniform. The data is always made from the key that ranks it."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from examples import KEY, autoregression, failing_on_large_means, over_keys
from scipy import stats

import rankest_jax as rk
from rankest_jax import kernels, references
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.references import _tests
from rankest_jax.search.readings import aimed_test

M, REPEATS = 10, 3000
THETA = {"phi": 0.8}
SIMULATORS = {
    "continuous": lambda key, theta: theta["phi"] + jax.random.normal(key, (8,)),
    "tied": lambda key, theta: jax.random.bernoulli(key, theta["phi"], (5,)),
    "series": lambda key, theta: autoregression(key, theta, n=40),
}
REFERENCES = {
    "default": references.simulated_score(n_extra=1),
    "mmd": references.mmd(),
    "unbiased": references.mmd(kernels.rbf(1.0), unbiased=True),
    "lags": references.mmd(lags=2),
    "energy": references.mmd(kernels.energy()),
    "score": references.score(lambda theta, x: -((x - theta["phi"]) ** 2).sum() / 2),
    "custom": references.custom(lambda theta, x: jnp.abs(x.mean() - theta["phi"])),
    "paired": references.custom(
        lambda theta, x, extra, key: (x - extra).sum() + jax.random.bernoulli(key), paired=True
    ),
}


def ranks_at_truth(simulate, reference_for, repeats=REPEATS, m=M):
    model = rk.Model(simulate, {"phi": (0, 1)})

    def one(key):
        data = model.simulate(key, THETA)
        return rk.rank(key, model, data, THETA, m=m, reference=reference_for(data))

    return over_keys(one, repeats)


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_rank_is_uniform(simulator, reference):
    repeats = 500 if reference == "default" else REPEATS
    found = ranks_at_truth(SIMULATORS[simulator], lambda data: REFERENCES[reference], repeats)
    assert oracles.uniformity_pvalue(found, M) > oracles.FALSE_ALARM


@pytest.mark.parametrize(
    "reference",
    [
        references.mmd(exact_up_to=0),
        references.custom(lambda theta, x: 1.0),
        references.custom(lambda theta, x: jnp.log(x[0])),
    ],
    ids=["landmarks", "constant", "often_nan"],
)
def test_rank_is_uniform_for_unusual_references(reference):
    found = ranks_at_truth(SIMULATORS["continuous"], lambda data: reference, repeats=1000)
    assert oracles.uniformity_pvalue(found, M) > oracles.FALSE_ALARM


def test_the_same_test_catches_a_bandwidth_taken_from_the_observed_data():
    def tuned(data):
        first, second = np.triu_indices(len(data), 1)
        return references.mmd(kernels.rbf(jnp.median(jnp.abs(data[first] - data[second]))))

    found = ranks_at_truth(lambda key, theta: jax.random.normal(key, (2,)), tuned)
    assert oracles.uniformity_pvalue(found, M) < oracles.FALSE_ALARM


def test_the_same_test_catches_a_centre_taken_from_the_observed_data():
    def tuned(data):
        return references.custom(lambda theta, x: ((x - data.mean()) ** 2).mean())

    found = ranks_at_truth(SIMULATORS["continuous"], tuned)
    assert oracles.uniformity_pvalue(found, M) < oracles.FALSE_ALARM


def test_rank_is_uniform_when_runs_fail_by_their_outcome():
    model, theta = rk.Model(failing_on_large_means, {"mu": (-5, 5)}), {"mu": 0.0}
    signed_mean = references.custom(lambda theta, x: x.mean())

    def one(key):
        return rk.rank(key, model, model.simulate(key, theta), theta, m=M, reference=signed_mean)

    found = np.asarray(over_keys(one, REPEATS))
    assert 0.25 < (found == 0).mean() < 0.4
    assert oracles.uniformity_pvalue(found[found > 0], M) > oracles.FALSE_ALARM


def test_no_run_repeats_one_from_the_users_key_or_its_splits_nor_an_earlier_attempt():
    def words(key, theta):
        return jax.random.key_data(key)[0] % 2**23

    def mostly_failing(key, theta):
        return jnp.where(words(key, theta) % 2, words(key, theta), jnp.nan)

    first = jax.random.split(KEY, 12)
    second = jax.vmap(lambda key: jax.random.split(key, 12))(first).ravel()
    own = jax.vmap(words, (0, None))(jnp.concatenate([KEY[None], first, second]), THETA)
    for simulate in (words, mostly_failing):
        runs = np.concatenate(rk.sample(KEY, rk.Model(simulate, {"phi": (0, 1)}), THETA, m=9))
        assert np.isfinite(runs).all() and len(set(runs) - set(own.tolist())) == 17


def test_region_covers_at_its_level():
    model, grid = rk.models.exponential(5), {"rate": [2.0]}

    def covers(key):
        data = model.simulate(jax.random.split(key)[1], {"rate": 2.0})
        return rk.region(
            key, model, data, grid=grid, level=0.9, m=20, reference=REFERENCES["default"]
        ).mask[0]

    covered = int(over_keys(covers, 4000).sum())
    assert stats.binomtest(covered, 4000, 0.9).pvalue > oracles.FALSE_ALARM


@pytest.mark.parametrize("name", ["default", "lags", "unbiased", "score", "paired"])
def test_permuting_the_slots_permutes_the_values(name):
    reference, model = REFERENCES[name], rk.Model(SIMULATORS["series"], {"phi": (0, 1)})
    alternatives, extras = map(np.asarray, rk.sample(KEY, model, THETA, m=8))
    slots, order = (alternatives, extras[1:], np.arange(7)), np.array([3, 0, 6, 1, 5, 2, 4])

    def values(slots):
        with on_host():
            tests = _tests.Tests(problem_of(KEY, model, extras[0], reference=reference))
            context, traced = tests.context(np.array([[0.8]])), tests.reference
            summaries = traced.summarise(tests.runs, context, *(part[None] for part in slots))
            return traced.combine(context, summaries)[0]

    assert len(set(values(slots).tolist())) == 7
    permuted = values(tuple(part[order] for part in slots))
    np.testing.assert_allclose(permuted, values(slots)[order], rtol=1e-4, atol=1e-6)


@pytest.mark.optimised
def test_the_aimed_rank_which_pools_its_slots_is_uniform():
    model, truth, found = rk.models.normal(5), {"mu": -4.0, "sigma": 3.0}, []
    keys = jax.random.split(KEY, 600)
    for key, data in zip(keys, jax.vmap(model.simulate, (0, None))(keys, truth), strict=True):
        with on_host():
            tests = _tests.Tests(problem_of(key, model, data, m=M))
            slots = aimed_test(tests, np.array([[-4.0, 3.0]]), [np.eye(1, 2)], np.zeros(1)).slots
            found.append(tests.rank(slots)[0])
    assert oracles.uniformity_pvalue(found, M) > oracles.FALSE_ALARM
