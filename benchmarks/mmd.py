"""Milliseconds for m Gaussian MMD² values in float32, against NumPy and PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from harness import race, table, times
lazy import torch

import rankest_jax as rk

KERNEL = rk.kernels.rbf(1.0)
ROWS_AND_M = [(50, 100), (137, 100), (500, 100), (2000, 20), (5000, 4)]
COLUMNS = [1, 2, 8, 24, 64]
# The peers take small Gram matrices in batches and large ones in strips, to stay in cache.
PEER_BLOCK = 2**18


def peer_mmd2(mean_kernel, x, y):
    batch = max(PEER_BLOCK // x.shape[1] ** 2, 1)
    pairs = [(x[i : i + batch], y[i : i + batch]) for i in range(0, len(x), batch)]
    return [mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b) for a, b in pairs]


def strips(rows):
    height = max(PEER_BLOCK // rows, 128)
    return [slice(i, i + height) for i in range(0, rows, height)]


def numpy_mean_kernel(a, b):
    half_a, half_b, total = (a * a).sum(2) / 2, (b * b).sum(2) / 2, 0
    columns = np.ascontiguousarray(b.mT)
    for strip in strips(a.shape[1]):
        gram = a[:, strip] @ columns if a.shape[2] > 1 else a[:, strip] * columns
        gram -= half_a[:, strip, None]
        gram -= half_b[:, None]
        total += np.exp(gram, out=gram).sum((1, 2))
    return total / (a.shape[1] * b.shape[1])


def torch_mean_kernel(a, b):
    half_a, half_b, total = (a * a).sum(2) / 2, (b * b).sum(2) / 2, 0
    for strip in strips(a.shape[1]):
        gram = torch.baddbmm(-half_b[:, None], a[:, strip], b.mT)
        total += gram.sub_(half_a[:, strip, None]).exp_().sum((1, 2))
    return total / (a.shape[1] * b.shape[1])


def look_up(key, theta, pool):
    """A simulator that draws no numbers, since the peers are not charged for drawing either."""
    return pool[jax.random.randint(key, (), 0, len(pool))] + theta["shift"]


@table(
    *("n, m, columns", "NumPy", "PyTorch", "`jit(vmap(mmd2))`", "`references.mmd`"),
    *("Gain, `vmap`", "Gain, reference"),
    cases=[f"{rows}/{m}/{columns}" for columns in COLUMNS for rows, m in ROWS_AND_M],
    repeats=3,
    is_timed=True,
)
def mmd(case, run):
    rows, m, columns = map(int, case.split("/"))
    pool = np.random.default_rng(0).normal(size=(2 * m, rows, columns)) / np.sqrt(columns)
    pool, key, theta = jnp.asarray(pool, jnp.float32), jax.random.key(0), {"shift": 0.0}
    model, data = rk.Model(look_up, {"shift": (-1, 1)}, args=pool), pool[0]
    alternatives, y = rk.sample(key, model, theta, m=m)
    x, reference = jnp.concatenate([data[None], alternatives]), rk.references.mmd(KERNEL)
    arrays = np.array(x), np.array(y)
    tensors = [torch.from_numpy(array) for array in arrays]
    batched = jax.jit(jax.vmap(functools.partial(rk.mmd2, kernel=KERNEL)))
    calls = {
        "numpy": lambda: np.concatenate(peer_mmd2(numpy_mean_kernel, *arrays)),
        "torch": lambda: torch.cat(peer_mmd2(torch_mean_kernel, *tensors)),
        "vmap": lambda: batched(x, y),
        "reference": lambda: rk.reference_values(key, model, data, theta, m=m, reference=reference),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), batched(x, y), rtol=1e-2, atol=2e-6)
    spent = race(calls, run.repeats)
    peer = min(spent["numpy"], spent["torch"])
    gains = (times(peer / spent[name]) for name in ("vmap", "reference"))
    yield case.replace("/", ", "), *spent.values(), *gains
    jax.clear_caches()
