"""The time of each call on the normal model: the first, with compiling, and later ones."""

import _harness as harness
import jax
import jax.numpy as jnp

import rankest_jax as rk

KEY, TRUTH, M, BATCH = jax.random.key(0), {"mu": -4.0, "sigma": 3.0}, 100, 8


def time_calls(rows):
    model = rk.models.normal(rows)
    data = model.simulate(KEY, TRUTH)
    batch = jax.vmap(model.simulate, (0, None))(jax.random.split(KEY, BATCH), TRUTH)
    grid = {"mu": jnp.linspace(-6, -2, 20), "sigma": jnp.linspace(2, 4, 20)}

    def rank(data):
        return rk.rank(KEY, model, data, TRUTH, m=M)

    compiled, mapped = jax.jit(rank), jax.jit(jax.vmap(rank))
    slope = jax.jit(jax.grad(lambda data: rk.estimate(KEY, model, data, m=M).theta["mu"]))
    calls = {
        "`rank`": lambda: rank(data),
        "`jit(rank)`": lambda: compiled(data),
        f"`jit(vmap(rank))`, {BATCH} data sets": lambda: mapped(batch),
        "`region`, 400 points": lambda: rk.region(KEY, model, data, grid=grid, m=M),
        "`estimate`": lambda: rk.estimate(KEY, model, data, m=M),
        "`jit(grad(estimate))`": lambda: slope(data),
        "`fit`": lambda: rk.fit(KEY, model, data, m=M),
    }
    for name, call in calls.items():
        jax.clear_caches()
        harness.row(name, rows, harness.seconds(call), harness.race({name: call}, rounds=1)[name])


def time_gradient(name, model, reference):
    data = model.simulate(KEY, TRUTH)

    def smoothed(key, data, theta):
        return rk.smoothed_rank(key, model, data, theta, m=M, reference=reference)

    value, both = jax.jit(smoothed), jax.jit(jax.value_and_grad(smoothed, argnums=2))
    times = harness.race(
        {"value": lambda: value(KEY, data, TRUTH), "both": lambda: both(KEY, data, TRUTH)}
    )
    harness.row(name, len(data), *times.values(), f"{times['both'] / times['value']:.2f}×")


if __name__ == "__main__":
    quick = harness.start(__doc__)
    harness.header(f"Smoothed rank, m = {M}", "n", "value, ms", "with gradient, ms", "ratio")
    for rows in [50] if quick else [50, 500, 5000]:
        time_gradient("default", rk.models.normal(rows), None)
        time_gradient("`rbf(1)`", rk.models.normal(rows), rk.references.mmd(rk.kernels.rbf(1.0)))
    for rows in [] if quick else [50, 500]:
        time_gradient("`lags=3`", rk.models.normal(rows), rk.references.mmd(lags=3))
    print()
    harness.header(f"Call, m = {M}", "n", "first, s", "later, ms")
    for rows in [50] if quick else [50, 2000]:
        time_calls(rows)
