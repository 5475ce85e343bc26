"""A search keeps what its keys draw, and must get the same runs as without."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, autoregression, failing_on_large_means, normal_data

import rankest_jax as rk
from rankest_jax.inference import _problem
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.sampling import draw

KEYS, WEIGHTS = jax.random.split(KEY, 12), np.linspace(0.1, 0.4, 4)


def mixed(key, theta, args):
    first, second, third = jax.random.split(key, 3)
    counts = jax.random.poisson(first, args["exposure"] * theta["mu"], (4,))
    picked = jax.random.choice(second, WEIGHTS, (4,))
    return counts + picked + theta["mu"] * jax.nn.relu(jax.random.normal(third, (4,)))


def noise_in_a_loop(key, theta):
    def step(level, key):
        return (theta["mu"] * level + jax.random.normal(key),) * 2

    return jax.lax.scan(step, 0.0, jax.random.split(key, 5))[1]


@pytest.mark.parametrize(
    ("simulate", "args", "kept"),
    [
        (failing_on_large_means, None, 10),
        (lambda key, theta: autoregression(key, {"phi": theta["mu"]}), None, 30),
        (mixed, {"exposure": 3.0}, 8),
        (noise_in_a_loop, None, 0),
    ],
    ids=["redrawn", "series", "mixed", "loop"],
)
def test_runs_and_their_derivatives_are_unchanged(simulate, args, kept):
    model = rk.Model(simulate, {"mu": (0.1, 0.9)}, args=args).unprobed()
    noise = model.noise(KEYS)
    assert sum(part.size for part in noise) == kept * len(KEYS)

    @jax.jit
    def runs(noise):
        return jax.jvp(lambda mu: draw(model, {"mu": mu}, KEYS, noise).samples, (0.5,), (1.0,))

    np.testing.assert_allclose(runs(noise), runs(None), rtol=1e-5, atol=1e-6)


def test_kept_noise_is_not_drawn_again():
    noise, theta = [np.ones((len(KEYS), 50), "float32")], {"mu": 1.0, "sigma": 2.0}
    np.testing.assert_array_equal(draw(NORMAL, theta, KEYS, noise).samples, 3)


@pytest.mark.parametrize("reference", [None, MMD], ids=["score", "mmd"])
def test_every_slot_gets_its_own_noise_until_there_is_too_much(reference, monkeypatch):
    request = Request.of(KEY, NORMAL, normal_data(), m=30, reference=reference)
    noise, vector = jax.jit(lambda: Problem(request).noise())(), jnp.array([-4.2, 2.5])
    assert noise.slots and bool(noise.pilot) == (reference is None)
    found, expected = jax.jit(
        lambda: [Problem(request, kept).slots(vector).values for kept in (noise, None)]
    )()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)

    monkeypatch.setattr(_problem, "_KEPT_VALUES", 30 * 50 - 1)
    assert jax.eval_shape(lambda: Problem(request).noise()) == (None, None)
