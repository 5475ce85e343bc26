"""Every public call on the normal model, through each interface: first call / later ones / memory.

A first call includes compiling. Memory is what XLA sets aside for the compiled call. `vmap` takes
four data sets with a key each, and `grad` is in the data.
"""

import _harness as harness
import jax
import jax.numpy as jnp

import rankest_jax as rk

KEY, TRUTH, BATCH = jax.random.key(0), {"mu": -4.0, "sigma": 3.0}, 4
GRID = {"mu": jnp.linspace(-5, -3, 4), "sigma": jnp.linspace(2.5, 3.5, 4)}
MMD = rk.references.mmd()
DIFFERENTIABLE = ("mmd2", "reference_values", "smoothed_rank", "smoothed_rank, MMD", "estimate")


def calls_on(model):
    """Functions of (key, data)."""
    return {
        "mmd2": lambda key, x: rk.mmd2(x, x[::2], kernel=rk.kernels.rbf(1.0)),
        "sample": lambda key, x: rk.sample(key, model, TRUTH),
        "reference_values": lambda key, x: rk.reference_values(key, model, x, TRUTH)[0],
        "rank, pvalue": lambda key, x: rk.rank(key, model, x, TRUTH),
        "smoothed_rank": lambda key, x: rk.smoothed_rank(key, model, x, TRUTH),
        "smoothed_rank, MMD": lambda key, x: rk.smoothed_rank(key, model, x, TRUTH, reference=MMD),
        "region, 16 points": lambda key, x: rk.region(key, model, x, grid=GRID, progress=False),
        "coverage, 16 repeats": lambda key, x: rk.coverage(key, model, TRUTH, repeats=16),
        "estimate": lambda key, x: rk.estimate(key, model, x, progress=False).vector[0],
        "fit": lambda key, x: rk.fit(key, model, x, progress=False),
    }


def measure(function, *arguments):
    jax.clear_caches()
    first = harness.timed(function, *arguments)[0]
    later = harness.median_seconds(lambda: function(*arguments))
    cell = f"{first:.1f} s / {harness.text(1e3 * later)} ms"
    if not hasattr(function, "lower"):
        return cell
    memory = function.lower(*arguments).compile().memory_analysis()
    return f"{cell} / {(memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6:.0f} MB"


def time_calls(rows, interfaces):
    model, keys = rk.models.normal(rows), jax.random.split(KEY, BATCH)
    batch = jax.vmap(model.simulate, (0, None))(keys, TRUTH)
    assert model.rows == "iid"
    for name, call in calls_on(model).items():
        ways = {
            "eager": (call, keys[0], batch[0]),
            "jit": (jax.jit(call), keys[0], batch[0]),
            "vmap": (jax.jit(jax.vmap(call)), keys, batch),
            "grad": (jax.jit(jax.grad(call, 1)), keys[0], batch[0]),
        }
        wanted = set(interfaces) - (set() if name in DIFFERENTIABLE else {"grad"})
        harness.row(name, rows, *(measure(*ways[way]) if way in wanted else "" for way in ways))


if __name__ == "__main__":
    quick, every = harness.start(__doc__), ("eager", "jit", "vmap", "grad")
    harness.header("Call", "n", "Eager", "`jit`", "`jit(vmap)`", "`jit(grad)`")
    for rows in [50] if quick else [50, 1000, 10_000]:
        time_calls(rows, every[:1] if quick else every)
