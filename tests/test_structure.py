import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import autoregression

import rankest_jax as rk
from rankest_jax.structure import is_smooth

TIMES = np.linspace(-1, 1, 60)


def noise(key):
    return jax.random.normal(key, (60,))


def volatile(key, a):
    return noise(key) * jnp.exp(autoregression(jax.random.fold_in(key, 1), {"phi": a}, 60))


@pytest.mark.parametrize(
    ("simulate", "rows", "smooth"),
    [
        (lambda key, a: 1e4 + noise(key) / a, "iid", True),
        (lambda key, a: a * TIMES + noise(key), "independent", True),
        (lambda key, a: jnp.exp(a * TIMES) * noise(key), "independent", True),
        (lambda key, a: noise(key) + (a - 0.5) * jnp.roll(noise(key), 2), "series", True),
        (volatile, "series", True),
        (lambda key, a: noise(key) < a, "iid", False),
        (lambda key, a: jnp.floor(3 * noise(key) + a) + a, "iid", False),
    ],
    ids=["iid", "trend", "spread", "iid_at_the_centre", "volatile", "binary", "partly_counts"],
)
def test_rows_and_smoothness_are_detected(simulate, rows, smooth):
    model = rk.Model(lambda key, theta: simulate(key, theta["a"]), {"a": (0.1, 0.9)})
    assert (model.rows, model.structure.smooth) == (rows, smooth)


def test_a_simulator_with_no_forward_derivative_is_not_smooth():
    @jax.custom_vjp
    def shift(a):
        return a

    shift.defvjp(lambda a: (a, None), lambda _, cotangent: (cotangent,))
    model = rk.Model(lambda key, theta: shift(theta["a"]) + noise(key), {"a": (0, 1)})
    assert model.structure.smooth is False


@pytest.mark.parametrize(("finish", "smooth"), [(jnp.tanh, True), (jnp.floor, False)])
def test_a_traced_model_assumes_nothing_and_tests_its_slope_when_it_runs(finish, smooth):
    @jax.jit
    def check(times):
        model = rk.Model(lambda k, t, x: finish(t["a"] * x + noise(k)), {"a": (0, 1)}, args=times)
        assert model.structure.varying and model.structure.dependent
        return is_smooth(model)

    assert check(TIMES) == smooth


def test_a_plain_gradient_sees_the_same_structure_as_a_plain_call():
    def total(times):
        model = rk.Model(lambda k, t, x: t["a"] * x + noise(k), {"a": (0, 1)}, args=times)
        assert (model.rows, model.structure.smooth) == ("independent", True)
        return times.sum()

    jax.grad(total)(TIMES)
