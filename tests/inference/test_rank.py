import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas
import pytest
from examples import (
    KEY,
    MMD,
    NORMAL,
    REPORT_MMD,
    STATED_NORMAL,
    TRUTH,
    compiles,
    failing_on_large_means,
    for_cpu_blocks,
    normal_data,
    normal_log_likelihood,
)

import rankest_jax as rk
from rankest_jax import kernels, references


def test_one_key_gives_one_set_of_samples():
    arguments = (KEY, NORMAL, normal_data(), TRUTH)
    values = np.asarray(rk.reference_values(*arguments))
    rank = 1 + (values < values[0]).sum()
    assert rk.rank(*arguments) == rank
    assert rk.pvalue(*arguments) == pytest.approx((201 - rank) / 200)
    assert rk.smoothed_rank(*arguments) == pytest.approx(oracles.smoothed_rank(values), abs=1e-4)
    np.testing.assert_allclose(rk.reference_values(*arguments, batch_size=7), values, atol=1e-3)
    np.testing.assert_allclose(rk.reference_values(*arguments, m=31), values[:31], atol=1e-3)


def test_containers_and_legacy_keys_give_the_same_result():
    data = np.round(normal_data())
    expected = rk.reference_values(KEY, NORMAL, data, TRUTH)
    arrays = np.int8(data), np.float64(data), data[:, None], np.ma.array(data)
    for same in (data.tolist(), *arrays, pandas.Series(data), pandas.DataFrame({"x": data})):
        found = rk.reference_values(jax.random.PRNGKey(0), NORMAL, same, {"sigma": 3, "mu": -4})
        np.testing.assert_array_equal(found, expected)


def test_covariates_may_come_from_pandas():
    def runs(args, column=lambda args: args):
        model = rk.Model(
            lambda k, t, a: NORMAL.simulate(k, t) + column(a), NORMAL.bounds, args=args
        )
        return rk.sample(KEY, model, TRUTH, m=2).extras

    frame = pandas.DataFrame({"x": np.linspace(0, 1, 50)})
    for found in (runs(frame["x"]), runs(frame, lambda args: args["x"])):
        np.testing.assert_array_equal(found, runs(np.linspace(0, 1, 50)))
    with pytest.raises(TypeError, match=r"args\['name'\] must hold numbers"):
        runs(frame.assign(name="a"))


@pytest.mark.parametrize(
    ("reference", "tau", "mu"),
    [
        (None, None, -3.9),
        (MMD, None, -3.9),
        (REPORT_MMD, rk.ranks.tau_quadratic, 3.0),
        (references.mmd(kernels.imq(2.0), unbiased=True, lags=1), None, -3.5),
        (references.mmd(exact_up_to=0), None, -3.9),
        (references.score(normal_log_likelihood), None, -3.9),
    ],
    ids=["default", "mmd", "top_branch", "signed", "landmarks", "score"],
)
def test_gradient_in_theta_data_and_args_matches_finite_differences(float64, reference, tau, mu):
    def simulate(key, theta, drift):
        return NORMAL.simulate(key, theta) + drift * jnp.linspace(-1, 1, 50)

    data = normal_data()

    @jax.jit
    def value(inputs):
        model = rk.Model(simulate, NORMAL.bounds, args=inputs[2], rows="independent")
        moved, theta = data.at[7].add(inputs[3]), {"mu": inputs[0], "sigma": inputs[1]}
        return rk.smoothed_rank(KEY, model, moved, theta, m=20, reference=reference, tau=tau)

    inputs = np.array([mu, 2.8, 0.3, 0.0])
    expected = oracles.finite_differences(value, inputs)
    assert (expected != 0).all()
    np.testing.assert_allclose(jax.grad(value)(inputs), expected, rtol=1e-5, atol=1e-8)


def test_gradient_through_redrawn_runs_and_a_closure(float64):
    data = np.linspace(-1.5, 1.5, 10)

    @jax.jit
    def value(inputs):
        model = rk.Model(lambda k, t: inputs[1] * failing_on_large_means(k, t), {"mu": (-5, 5)})
        return rk.smoothed_rank(KEY, model, data, {"mu": inputs[0]}, m=20, reference=MMD)

    inputs = np.array([0.3, 1.2])
    expected = oracles.finite_differences(value, inputs)
    np.testing.assert_allclose(jax.grad(value)(inputs), expected, rtol=1e-5)


def test_bad_values_under_a_trace_mark_that_result_alone():
    data = jnp.stack(3 * [normal_data()]).at[1, 4].set(jnp.nan)
    thetas = {"mu": jnp.full(3, -4.0), "sigma": jnp.array([3.0, 3.0, -1.0])}

    def verbs(data, theta):
        return [
            verb(KEY, STATED_NORMAL, data, theta) for verb in (rk.rank, rk.pvalue, rk.smoothed_rank)
        ]

    rank, *floats = jax.jit(jax.vmap(verbs))(data, thetas)
    assert rank.tolist() == [rk.rank(KEY, NORMAL, data[0], TRUTH), 0, 0]
    assert np.isnan(floats).tolist() == 2 * [[False, True, True]]


def test_a_theta_where_every_run_fails_is_rejected():
    model = rk.Model(
        lambda key, t: jnp.sqrt(t["v"]) * jax.random.normal(key, (50,)), {"v": (-9, 9)}
    )
    arguments = (KEY, model, normal_data(), {"v": -1.0})
    assert rk.rank(*arguments) == 200
    assert rk.pvalue(*arguments) == 0
    assert np.isnan(rk.reference_values(*arguments)[1:]).all()
    assert np.isnan(rk.sample(KEY, model, {"v": -1.0}).extras).all()


def test_new_keys_data_args_bounds_and_equal_references_compile_nothing():
    def call(i):
        def simulate(key, theta, shift):
            return shift + jax.nn.relu(NORMAL.simulate(key, theta))

        model = rk.Model(simulate, {"mu": (-9 * i, 9), "sigma": (1, 5)}, args=jnp.full(50, 0.1 * i))
        key, data, reference = jax.random.key(i), normal_data() + i, references.mmd(kernels.rbf(i))
        return lambda: rk.rank(key, model, data, TRUTH, m=9, reference=reference)

    assert compiles(call(1)) and not compiles(call(2))


def test_a_statistic_with_custom_derivatives_compiles_once():
    def statistic(theta, sample, extra, key):
        return rk.mmd2(sample, extra, kernel=kernels.rbf(1.0))

    data, reference = normal_data(), references.custom(statistic, paired=True)
    for is_first in (True, False):
        count = compiles(lambda: rk.rank(KEY, NORMAL, data, TRUTH, reference=reference))
        assert bool(count) == is_first


@for_cpu_blocks
def test_memory_does_not_grow_with_m_times_n():
    model = rk.models.normal(100_000)
    rank = jax.jit(lambda data: rk.rank(KEY, model, data, TRUTH, m=1000))
    compiled = rank.lower(jax.ShapeDtypeStruct((100_000,), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200e6
