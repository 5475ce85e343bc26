"""The normal model's intervals when a share of its runs fail at random."""

import _harness as harness
import jax
import jax.numpy as jnp
from _tasks import TASKS

import rankest_jax as rk

NORMAL = TASKS["normal"].make()


def simulate(key, theta, share):
    run_key, failure_key = jax.random.split(key)
    return NORMAL.simulate(run_key, theta) + jnp.where(
        jax.random.bernoulli(failure_key, share), jnp.nan, 0
    )


if __name__ == "__main__":
    repeats = 20 if harness.start(__doc__) else 200
    harness.header("Failing", "Joint coverage", "Coverage", "Mean width", "Its error")
    for share in (0.0, 0.3):
        model = rk.Model(simulate, NORMAL.bounds, args=share)
        truth = TASKS["normal"].theta(model)
        study = rk.coverage(
            jax.random.key(0), model, truth, repeats=repeats, intervals=True, progress=False
        )
        parts = study.figures.coverage, study.figures.width, study.errors.width
        cells = (", ".join(f"{value:.3f}" for value in part.values()) for part in parts)
        harness.row(f"{share:.0%}", f"{study.rate:.3f}", *cells)
