"""Whether the intervals that `fit` finds by search hold those from a grid, up to one grid step.

The grid has 41 points on each of two axes, or 17 on each of three. It covers the searched intervals
and half their width to each side, or for `two_moons` the whole box.
"""

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _tasks import TASKS, keys

from rankest_jax.inference._aimed import AimedTests
from rankest_jax.inference._estimate import Search, find
from rankest_jax.inference._problem import Problem, Request

AXIS_LENGTHS = {2: 41, 3: 17}


@jax.jit
def shortfall(request, margin):
    """In grid steps, the furthest that an accepted grid point lies beyond its interval."""
    problem, size = Problem(request), request.model.box.size
    found = find(problem, Search.of(request, None, None, None), all_modes=True)
    tests = AimedTests(problem, found, lambda point: point, highest=190)
    low, high, *_ = tests.ends()
    first, last = (
        jnp.clip(end, 0, 1) for end in (low - margin * (high - low), high + margin * (high - low))
    )
    axes = jnp.linspace(first, last, AXIS_LENGTHS[size]).T
    grid = jnp.stack(jnp.meshgrid(*axes), -1).reshape(-1, size)

    def accepted(point):
        return jax.vmap(lambda end: tests.read(point, end).depth >= 0)(jnp.arange(size))

    beyond = jnp.maximum(low - grid, grid - high) / (axes[:, 1] - axes[:, 0])
    return jnp.where(jax.lax.map(accepted, grid), beyond, 0).max()


if __name__ == "__main__":
    few = {name: task for name, task in TASKS.items() if len(task.truth) in AXIS_LENGTHS}
    tasks, repeats = harness.start_study(__doc__, few, repeats=100)
    harness.header("Model", "Held", "Worst shortfall, grid steps")
    for name, task in tasks.items():
        model, margin = task.make(), 1e3 if name == "two_moons" else 0.5
        steps = []
        for key in keys(repeats, seed=4):
            data = model.simulate(key, task.theta(model))
            steps.append(shortfall(Request.of(key, model, data, None, None, None), margin))
        harness.row(f"`{name}`", f"{(np.array(steps) <= 1).sum()} of {repeats}", float(max(steps)))
        jax.clear_caches()
