import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, REPORT_MMD, TRUTH, normal_data, normal_log_likelihood

import rankest_jax as rk
from rankest_jax import Status, optimizers

SCORE = rk.references.score(normal_log_likelihood)


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("optimizer", "model", "truth", "m"),
    [
        (optimizers.kiefer_wolfowitz(), rk.models.exponential(50), {"rate": 2.0}, 10),
        (optimizers.spsa(), NORMAL, TRUTH, 20),
        (optimizers.gradient(), NORMAL, TRUTH, 20),
    ],
)
def test_the_reports_examples_end_no_worse_than_the_truth(optimizer, model, truth, m):
    options, wins = {"m": m, "reference": REPORT_MMD}, 0
    for key in jax.random.split(KEY, 20):
        data = model.simulate(key, truth)
        result = rk.estimate(key, model, data, optimizer=optimizer, **options)
        assert result.rank == rk.rank(key, model, data, result.theta, **options)
        wins += result.rank <= rk.rank(key, model, data, truth, **options)
    assert wins >= 19


def test_the_score_gives_maximum_likelihood_and_a_bad_data_set_marks_itself_alone():
    data = jnp.stack([normal_data(), normal_data().at[3].set(jnp.inf), normal_data() / 5 + 6])
    results = jax.jit(jax.vmap(lambda x: rk.estimate(KEY, NORMAL, x, reference=SCORE)))(data)
    assert results.status.tolist() == [Status.OK, Status.BAD_INPUT, Status.OK]
    assert np.isnan(results.theta["mu"][1]) and results.rank[1] == 0
    assert "not finite" in results.message[1]
    np.testing.assert_allclose(results.theta["mu"][::2], data[::2].mean(1), atol=0.02)
    np.testing.assert_allclose(results.theta["sigma"][::2], data[::2].std(1), rtol=0.01)


def test_the_trace_runs_from_init_and_too_few_steps_are_reported():
    init, optimizer = {"mu": 0.0, "sigma": 6.0}, optimizers.kiefer_wolfowitz(steps=6)
    result = rk.estimate(
        KEY, NORMAL, normal_data(), init=init, optimizer=optimizer, reference=SCORE
    )
    assert result.status == Status.NOT_CONVERGED and not result.ok
    assert result.trace.steps == 6
    assert result.trace.theta["sigma"][0] == pytest.approx(6)
    assert result.trace.theta["sigma"][-1] == result.theta["sigma"]
    assert result.trace.smoothed_rank[-1] < result.trace.smoothed_rank[0]


def test_counts_are_found_over_many_decades_but_not_by_their_gradient():
    model = rk.Model(
        lambda k, t: jnp.floor(1e4 * t["r"] * jax.random.exponential(k, (30,))), {"r": (1e-6, 1e2)}
    )
    data = model.simulate(KEY, {"r": 3e-4})
    result = rk.estimate(KEY, model, data, m=20, reference=MMD)
    assert result.ok and 1e-4 < result.theta["r"] < 9e-4
    with pytest.raises(ValueError, match="derivative is not its slope"):
        rk.estimate(
            KEY,
            model,
            data,
            m=20,
            reference=MMD,
            optimizer=optimizers.gradient(),
            init=result.theta,
        )


def test_the_simulator_never_runs_where_it_is_not_allowed():
    seen = []

    def simulate(key, theta):
        jax.debug.callback(lambda *values: seen.append(values), theta["mu"], theta["sigma"])
        return NORMAL.simulate(key, theta)

    model = rk.Model(simulate, NORMAL.bounds, constraint=lambda t: t["mu"] + t["sigma"] < 1)
    data = NORMAL.simulate(KEY, {"mu": 0.9, "sigma": 0.1})
    result = rk.fit(KEY, model, data, m=20, reference=SCORE)
    mu, sigma = np.float64(seen).T
    assert result.theta["mu"] == pytest.approx(0.9, abs=0.05)
    assert sigma.min() >= 0.1 and np.abs(mu).max() <= 10 and (mu + sigma).max() < 1 + 1e-6


def test_a_simulator_that_always_fails_is_reported():
    model = rk.Model(lambda k, t: jnp.log(-(NORMAL.simulate(k, t) ** 2)), NORMAL.bounds)
    result = rk.estimate(KEY, model, normal_data(), m=5, reference=SCORE)
    assert result.status == Status.NOTHING_FOUND and np.isnan(result.vector).all()


def test_the_objective_serves_a_loop_of_ones_own():
    data, optimizer = normal_data(), optimizers.spsa()
    objective = rk.objective(KEY, NORMAL, data, reference=SCORE)
    state = optimizer.init(KEY, objective, NORMAL.to_unit(TRUTH))
    step = jax.jit(lambda state: optimizer.step(objective, state))
    while not state.converged:
        state = step(state)
    assert NORMAL.from_unit(state.best_point)["mu"] == pytest.approx(float(data.mean()), abs=0.02)
