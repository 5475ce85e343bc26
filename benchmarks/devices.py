"""JAX's default device against one CPU core; and on a GPU, MMD² against PyTorch on that card."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
from harness import in_new_process, race, seconds, table, timed, times
from tasks import TASKS
lazy import torch

import rankest_jax as rk


def on_one_core(is_quick):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    jax.config.update("jax_platforms", "cpu")
    return run_all(is_quick)


def run_all(is_quick):
    """Name → the seconds after compiling, the result, and how far another device's may differ."""
    key, model, repeats = jax.random.key(0), rk.models.g_and_k(), 2 if is_quick else 1000
    theta = TASKS["g_and_k"].theta(model)
    inputs = key, model, model.simulate(key, theta)
    pair = rk.sample(key, model, theta, m=3).extras[:2]
    grid = {"A": [3.0], "B": [1.0], "g": np.linspace(1.6, 2.4, 2 if is_quick else 25)}
    grid["k"] = np.linspace(0.3, 0.7, 2 if is_quick else 20)
    calls = {
        "`mmd2`": (lambda: rk.mmd2(*pair, kernel=rk.kernels.rbf(1.0)), 1e-6),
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
        first, result = timed(call)
        found[name] = (
            first,
            np.median([seconds(call) for _ in range(3)]),
            np.float64(result),
            tolerance,
        )
    return found


@table(
    *("g-and-k", "One core, s", "The device, first", "Later", "Gain", "Mean difference"),
    is_timed=True,
)
def devices(_, run):
    core = in_new_process(on_one_core, run.is_quick)
    for name, (first, later, result, tolerance) in run_all(run.is_quick).items():
        _, alone, expected, _ = core[name]
        difference = float(abs(result - expected).mean())
        assert difference <= tolerance, f"{name} differs from the CPU's by {difference:.2g}."
        yield name, alone, first, later, times(alone / later), f"{difference:.2g}"


@table(
    *("n, m, columns", "`mmd2`, ms", "Plain `jit(vmap)`, ms", "PyTorch, ms", "Gain"),
    cases=["500/100/1", "500/100/8", "2000/100/1", "2000/100/8"],
    is_timed=True,
)
def mmd_on_gpu(case, run):
    if jax.default_backend() != "gpu":
        return
    rows, m, columns = map(int, case.split("/"))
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
        spent = race(calls)
    yield case.replace("/", ", "), *spent.values(), times(spent["torch"] / spent["ours"])
