"""Runs at one θ share the work that depends on θ alone."""

import jax
import jax.numpy as jnp
import numpy as np
from examples import KEY

import rankest_jax as rk

GAPS = abs(np.arange(60.0)[:, None] - np.arange(60))


def field(key, theta, gaps):
    return jnp.linalg.cholesky(jnp.exp(-gaps / theta["range"])) @ jax.random.normal(key, (60,))


def test_only_heavy_work_on_theta_is_shared():
    assert rk.Model(jax.jit(field), {"range": (1, 9)}, args=GAPS).has_shared_work
    assert not rk.models.decay(100).has_shared_work and not rk.models.ma2(100).has_shared_work


def test_sharing_changes_no_run():
    shared, plain = (rk.Model(field, {"range": (1, 9)}, args=GAPS) for _ in range(2))
    plain.has_shared_work = False
    data, grid = plain.simulate(KEY, {"range": 3.0}), {"range": [1.5, 3.0, 3.1]}
    total = rk.references.custom(lambda theta, x: x @ x)
    ranks = [
        rk.region(KEY, m, data, grid=grid, m=47, reference=total).ranks for m in (shared, plain)
    ]
    assert shared.has_shared_work
    np.testing.assert_array_equal(*ranks)
