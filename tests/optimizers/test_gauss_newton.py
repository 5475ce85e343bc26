import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from rankest_jax import optimizers
from rankest_jax._backend.least_squares import boxed_step
from rankest_jax._backend.namespace import on_host
from rankest_jax.optimizers import Linearisation, Objective

compiled_step = jax.jit(boxed_step)


@given(st.integers(0, 2**32 - 1))
def test_the_boxed_step_is_scipys(seed):
    rng = np.random.default_rng(seed)
    jacobian = 30 * rng.normal(size=(9, 4)) @ (np.eye(4) + 1)
    residual, (low, high) = 30 * rng.normal(size=9), rng.random((2, 4)) * [[-0.5], [0.5]]
    expected = lsq_linear(jacobian, residual, (low, high), method="bvls").x
    inputs = residual[None], jacobian[None], low[None], high[None]
    with on_host():
        np.testing.assert_allclose(boxed_step(*inputs)[0], expected, atol=2e-3)
    np.testing.assert_allclose(compiled_step(*inputs)[0], expected, atol=2e-3)


def least_squares(residual, feasible=None):
    def value(point):
        return (residual(point) ** 2).sum()

    def linearise(point):
        slope = -jax.jacfwd(residual)(point)
        return Linearisation(residual(point), slope, value(point))

    return Objective(value, feasible, linearise=linearise)


def valley(point):
    return 100 * jnp.array([10 * (point[1] - point[0] ** 2), 0.8 - point[0]])


def test_follows_a_curved_valley_and_resumes_from_a_pickle():
    objective, optimizer = least_squares(valley), optimizers.gauss_newton()
    whole, _ = optimizers.minimize(KEY, optimizer, objective, [0.05, 0.9])
    assert whole.converged
    np.testing.assert_allclose(whole.best_point, [0.8, 0.64], atol=1e-3)

    state = optimizer.init(KEY, objective, [0.05, 0.9])
    step = jax.jit(lambda state: optimizer.step(objective, state))
    for _ in range(whole.iteration):
        state = pickle.loads(pickle.dumps(step(state)))
    np.testing.assert_allclose(state.best_point, whole.best_point, atol=1e-5)


def test_slides_along_a_constraint():
    objective = least_squares(lambda x: 50 * (jnp.array([0.9, 0.5]) - x), lambda x: x.sum() < 1)
    state, _ = optimizers.minimize(KEY, optimizers.gauss_newton(), objective, [0.1, 0.85])
    assert state.converged and state.best_point.sum() < 1
    np.testing.assert_allclose(state.best_point, [0.7, 0.3], atol=0.01)


def test_needs_a_linearisation():
    with pytest.raises(ValueError, match="simulated_score"):
        optimizers.gauss_newton().init(KEY, Objective(jnp.sum), [0.5])
