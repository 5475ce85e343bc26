"""Check JAX's default device against one CPU core, and time both.

With a GPU, this also times a batch of MMD² values against PyTorch and plain JAX on that card.
Without one, it shows what all the CPU's cores gain. It exits with an error if the results disagree.
"""

import functools
import os

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _tasks import TASKS

import rankest_jax as rk


def run_all(quick, on_one_core):
    """Name → the seconds after compiling, the result, and how far another device's may differ."""
    if on_one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        jax.config.update("jax_platforms", "cpu")
    key, model, repeats = jax.random.key(0), rk.models.g_and_k(), 100 if quick else 1000
    theta = TASKS["g_and_k"].theta(model)
    inputs, pair = (
        (key, model, model.simulate(key, theta)),
        rk.sample(key, model, theta, m=3).extras,
    )
    grid = {"A": [3.0], "B": [1.0], "g": np.linspace(1.6, 2.4, 25), "k": np.linspace(0.3, 0.7, 20)}
    calls = {
        "`mmd2`": (lambda: rk.mmd2(*pair[:2], kernel=rk.kernels.rbf(1.0)), 1e-6),
        "`reference_values`": (lambda: rk.reference_values(*inputs, theta), 0.02),
        "`region`, 500 points": (lambda: rk.region(*inputs, grid=grid, progress=False).ranks, 0.1),
        f"`coverage`, {repeats:,} repeats": (
            lambda: rk.coverage(key, model, theta, repeats=repeats, progress=False).ranks,
            0.3,
        ),
        # A quarter of the least standard error: rounding can send a search along another path.
        "`fit`": (lambda: jnp.array(list(rk.fit(*inputs).intervals.values())), 0.009),
    }
    found = {}
    for name, (call, tolerance) in calls.items():
        result = np.float64(call())
        found[name] = np.median([harness.seconds(call) for _ in range(3)]), result, tolerance
    return found


def mmd_on_the_card(rows, m, columns):
    import torch

    x, y = np.random.default_rng(0).normal(size=(2, m, rows, columns)).astype("float32")

    def plain(xp, x, y):
        def mean_kernel(a, b):
            halves = (a * a).sum(-1)[..., :, None] / 2 + (b * b).sum(-1)[..., None, :] / 2
            return xp.exp(a @ b.mT - halves).mean((-2, -1))

        return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)

    arrays, tensors = jax.device_put((x, y)), [torch.from_numpy(a).cuda() for a in (x, y)]
    ours = jax.jit(jax.vmap(functools.partial(rk.mmd2, kernel=rk.kernels.rbf(1.0))))
    obvious = jax.jit(jax.vmap(functools.partial(plain, jnp)))
    calls = {
        "ours": lambda: np.asarray(ours(*arrays)),
        "plain": lambda: np.asarray(obvious(*arrays)),
        "torch": lambda: plain(torch, *tensors).cpu().numpy(),
    }
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(calls["ours"](), calls["torch"](), rtol=1e-2, atol=2e-6)
        harness.row(rows, m, columns, *harness.race(calls).values())


if __name__ == "__main__":
    quick = harness.start(__doc__)
    core, device = harness.in_new_process(run_all, quick, True), run_all(quick, False)
    harness.header("g-and-k", "One core, s", "The device, s", "Gain", "Mean difference")
    agree = True
    for name, (seconds, result, tolerance) in device.items():
        difference = np.abs(result - core[name][1]).mean()
        agree &= difference <= tolerance
        harness.row(name, core[name][0], seconds, f"{core[name][0] / seconds:.2f}×", difference)
    if jax.default_backend() == "gpu":
        print()
        harness.header("n", "m", "columns", "`mmd2`, ms", "Plain `jit(vmap)`, ms", "PyTorch, ms")
        for sizes in [(500, 100, 1), (500, 100, 8), (2000, 100, 1), (2000, 100, 8)]:
            mmd_on_the_card(*sizes)
    raise SystemExit(None if agree else "The device's results differ from the CPU's.")
