"""How often `fit` rejects true and false models. `intervals.py` counts the ready ones."""

import _harness as harness
import jax
import jax.numpy as jnp
from _tasks import keys

import rankest_jax as rk


def uniform(key):
    return 2 * jax.random.uniform(key, (50,))


def two_modes(key):
    side_key, noise_key = jax.random.split(key)
    return 5 * jax.random.rademacher(side_key, (50,)) + jax.random.normal(noise_key, (50,))


def autoregression(key):
    noise = jax.random.normal(key, (501,))
    first = noise[0] / jnp.sqrt(1 - 0.9**2)
    return jax.lax.scan(lambda x, shock: (0.9 * x + shock,) * 2, first, noise[1:])[1]


UNIFORM = rk.Model(lambda key, t: t["top"] * jax.random.uniform(key, (50,)), {"top": (0.1, 10)})
CASES = {
    "uniform": ("Uniform(0, θ)", "Uniform(0, 2)", UNIFORM, uniform),
    "two_modes": ("normal", "modes at ±5", rk.models.normal(50), two_modes),
    "autoregression": ("MA(2)", "AR(1), 0.9", rk.models.ma2(500), autoregression),
}

if __name__ == "__main__":
    cases, repeats = harness.start_study(__doc__, CASES, repeats=500)
    harness.header("Model", "Data", "Rejected")
    for *names, model, simulate in cases.values():
        simulate = jax.jit(simulate)
        count = sum(
            bool(rk.fit(key, model, simulate(key)).rejected) for key in keys(repeats, seed=5)
        )
        harness.row(*names, f"{count} of {repeats}")
