"""Whether the intervals that `fit` finds by search hold those from a grid, up to one grid step.

A step is a twentieth of the interval. The interval holds if no grid point that lies a step or more
beyond it is accepted, so only such points are tried. The other parameters range over their own
intervals and three quarters as much again to each side. Any connected set must cross the first
layer of points, so with three parameters only that one is tried. For `two_moons` the step is a
fortieth of the box, and eight layers reach to its edge.
"""

import functools

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _tasks import TASKS, keys

from rankest_jax.inference._aimed import AimedTest
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.inference._search import Search, find
from rankest_jax.ranks import highest_accepted

# By the number of parameters: the layers' distances in steps, and the points on each other axis.
GRIDS = {2: ((1, 3, 8), 41), 3: ((1,), 15)}
WHOLE_BOX = (tuple(range(1, 9)), 81)


@functools.partial(jax.jit, static_argnames="whole_box")
def accepted_beyond(request, whole_box):
    """For each end, how many grid points beyond it are accepted."""
    problem, size = Problem(request, Problem(request).noise()), request.model.box.size
    found = find(problem, Search.of(request, None, None, None), all_modes=True)

    def test(end):
        return AimedTest(problem, found, lambda x: x, end, highest_accepted(0.95, request.m))

    low, high = jax.lax.map(lambda end: test(end).end(), jnp.arange(2 * size)).limits
    layers, length = WHOLE_BOX if whole_box else GRIDS[size]
    margin, steps = (
        (1, jnp.full(size, 1 / 40)) if whole_box else (0.75 * (high - low), (high - low) / 20)
    )
    axes = jnp.linspace(jnp.maximum(low - margin, 0), jnp.minimum(high + margin, 1), length).T

    def beyond(j, sign):
        edge, room = (low[j], low[j]) if sign < 0 else (high[j], 1 - high[j])
        last = jnp.maximum(room / steps[j] - 1, 1)
        counts = jnp.linspace(1, last, len(layers)).round() if whole_box else jnp.array(layers)
        own = sign * steps[j] * (jnp.ceil(sign * edge / steps[j]) + counts)
        return jnp.stack(jnp.meshgrid(*axes[:j], own, *axes[j + 1 :]), -1).reshape(-1, size)

    def count(job):
        end, points = job
        depths = jax.lax.map(test(end).read, jnp.clip(points, 0, 1)).depth
        return ((depths >= 0) & ((points >= 0) & (points <= 1)).all(1)).sum()

    grids = jnp.stack([beyond(j, sign) for sign in (-1, 1) for j in range(size)])
    return jax.lax.map(count, (jnp.arange(2 * size), grids))


if __name__ == "__main__":
    few = {name: task for name, task in TASKS.items() if len(task.truth) in GRIDS}
    tasks, repeats = harness.start_study(__doc__, few, repeats=100)
    harness.header("Model", "Data sets on which all held", "Ends that held")
    for name, task in tasks.items():
        model, held = task.make(), []
        for key in keys(repeats, seed=4):
            request = Request.of(key, model, model.simulate(key, task.theta(model)))
            held.append(np.asarray(accepted_beyond(request, name == "two_moons")) == 0)
        counts = [np.all(held, 1), np.array(held)]
        harness.row(f"`{name}`", *(f"{count.sum()} of {count.size}" for count in counts))
        jax.clear_caches()
