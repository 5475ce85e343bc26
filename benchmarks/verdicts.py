"""How often `estimate` rejects true and false models. `intervals.py` counts the ready ones."""

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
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


def around(curve, spread=lambda x: 0.1):
    return lambda key: curve(X) + spread(X) * jax.random.normal(key, X.shape)


def with_cycle(key):
    return MA2.simulate(key, {"theta1": 0.6, "theta2": 0.2}) + jnp.sin(jnp.arange(200) * 0.52)


X = np.linspace(-1, 1, 50)
LINE = rk.Model(
    lambda key, t: t["a"] + t["b"] * X + t["sigma"] * jax.random.normal(key, X.shape),
    {"a": (-10, 10), "b": (-10, 10), "sigma": (0.01, 10)},
)
MA2 = rk.models.ma2(200)
UNIFORM = rk.Model(lambda key, t: t["top"] * jax.random.uniform(key, (50,)), {"top": (0.1, 10)})
CASES = {
    "uniform": ("Uniform(0, θ)", "Uniform(0, 2)", UNIFORM, uniform),
    "line": ("a line", "1 + 2x", LINE, around(lambda x: 1 + 2 * x)),
    "two_modes": ("normal", "modes at ±5", rk.models.normal(50), two_modes),
    "parabola": ("a line", "3x²", LINE, around(lambda x: 3 * x**2)),
    "step": ("a line", "a step of 3", LINE, around(lambda x: 3.0 * (x > 0))),
    "wave": ("a line", "2 sin 6x", LINE, around(lambda x: 2 * np.sin(6 * x))),
    "funnel": (
        "a line",
        "noise of exp(1.5x)",
        LINE,
        around(lambda x: x, lambda x: np.exp(1.5 * x)),
    ),
    "autoregression": ("MA(2)", "AR(1), 0.9", rk.models.ma2(500), autoregression),
    "cycle": ("MA(2)", "the same, with a cycle of 12", MA2, with_cycle),
}

if __name__ == "__main__":
    cases, repeats = harness.start_study(__doc__, CASES, repeats=100)
    harness.header("Model", "Data", "Rejected")
    for *names, model, simulate in cases.values():
        simulate, own = jax.jit(simulate), keys(repeats, seed=5)
        count = sum(bool(rk.estimate(key, model, simulate(key)).rejected) for key in own)
        harness.row(*names, f"{count} of {repeats}")
