import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from rankest_jax import optimizers
from rankest_jax._backend.namespace import on_host
from rankest_jax.optimizers import Objective
from rankest_jax.search.extremes import extremes

KEY = jax.random.key(0)
OPTIMIZERS = {
    "kiefer_wolfowitz": optimizers.kiefer_wolfowitz(),
    "spsa": optimizers.spsa(),
    "gradient": optimizers.gradient(),
    "small_sgd": optimizers.gradient(optax.sgd(0.02)),
    "large_adam": optimizers.gradient(optax.adam(3.0)),
    "lbfgs": optimizers.gradient(optax.lbfgs()),
}
every_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
CENTRE, WIDTHS = np.array([0.3, 0.7, 0.5]), np.array([0.1, 0.01, 0.03])
BOWL = Objective(lambda x: (((x - CENTRE) / WIDTHS) ** 2).sum(), tolerance=1e-4)


@every_optimizer
def test_finds_a_badly_scaled_minimum_with_no_gains(optimizer):
    state, path = optimizers.minimize(KEY, optimizer, BOWL, [0.6, 0.75, 0.3])
    assert state.converged and state.best_value < 0.01
    assert path.values.min() == state.best_value


@every_optimizer
def test_stays_in_the_cube_and_feasible(optimizer):
    slope = Objective(lambda x: x[0] - x[1], feasible=lambda x: x[1] < 0.6)
    state, path = optimizers.minimize(KEY, optimizer, slope, [0.3, 0.1])
    assert path.points.min() >= 0 and path.points[:, 1].max() < 0.6
    assert state.best_value < -0.55


@pytest.mark.parametrize("name", ["kiefer_wolfowitz", "spsa", "gradient"])
def test_retreats_from_where_the_objective_is_undefined(name):
    cliff = Objective(lambda x: jnp.sqrt(0.8 - x[0]))
    state, _ = optimizers.minimize(KEY, OPTIMIZERS[name], cliff, [0.2])
    assert state.best_point[0] == pytest.approx(0.8, abs=0.01)


@every_optimizer
def test_a_pickled_state_resumes_the_same_run(optimizer):
    step = jax.jit(lambda state: optimizer.step(BOWL, state))

    def run(state, steps):
        for _ in range(steps):
            state = step(state)
        return state

    start = optimizer.init(KEY, BOWL, [0.6, 0.75, 0.3])
    resumed, whole = run(pickle.loads(pickle.dumps(run(start, 10))), 10), run(start, 20)
    chex.assert_trees_all_equal(resumed, whole)
    assert whole.iteration == 20 and whole.best_value < start.best_value


def test_difference_slopes_are_the_gradient_or_its_unbiased_estimate():
    gradient = np.array([1.0, -2.0, 0.5])
    plane = Objective(lambda x: (gradient * x).sum())
    state = optimizers.spsa().init(KEY, plane, [0.5, 0.5, 0.5])
    exact = optimizers.kiefer_wolfowitz().value_and_slope(KEY, plane, state)[1]
    keys = jax.random.split(KEY, 20_000)
    random = jax.vmap(lambda key: optimizers.spsa().value_and_slope(key, plane, state)[1])(keys)
    np.testing.assert_allclose(exact, gradient * state.scale, rtol=1e-4)
    assert (np.abs(random.mean(0) - exact) < 4 * random.std(0) / np.sqrt(len(keys))).all()


def test_optimizers_compare_by_value():
    assert (
        optimizers.spsa(steps=9) == optimizers.spsa(steps=9) != optimizers.kiefer_wolfowitz(steps=9)
    )
    assert len({optimizers.gradient(), optimizers.gradient(), optimizers.gradient(steps=9)}) == 2


@pytest.mark.parametrize("size", [1, 3, 10])
def test_extremes_of_a_tilted_ellipsoid(size):
    factor = np.random.default_rng(size).normal(size=(size, 2 * size)) * 0.03 / np.sqrt(size)
    shape = factor @ factor.T

    def probe(points):
        depths = ((points - 0.5) @ np.linalg.inv(shape) * (points - 0.5)).sum(1)
        return depths <= 1, depths

    def heights(points):
        slopes = np.vstack([-np.eye(size), np.eye(size)])
        return points @ slopes.T, np.tile(slopes, (len(points), 1, 1))

    centre = np.full(size, 0.5)
    with on_host():
        found = extremes(probe, heights, (0, 1), centre, centre[None], np.full(size, 0.01))
    shares = (found.reshape(2, -1) - [[-0.5], [0.5]]) / np.sqrt(np.diag(shape))
    # `fit` moves each end out by 4% of the half-width.
    assert shares.min() > 1 / 1.04 and shares.max() < 1.001
