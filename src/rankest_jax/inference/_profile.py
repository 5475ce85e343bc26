"""The least rank that a search finds with some entries of θ held fixed."""

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import optimizers
from rankest_jax._types import Tree
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._search import Search, problem_objective


def least_rank(
    problem: Problem, search: Search, seeds: jax.Array, entries: tuple[int, ...], values: jax.Array
) -> jax.Array:
    """The least rank with those `entries` at `values`, from each row of `seeds` that is not NaN."""
    box, held = problem.model.box, np.array(entries)
    free = np.setdiff1d(np.arange(box.size), held)
    base = box.to_unit(jnp.asarray(problem.model.stand_in, float).at[held].set(values))
    objective = problem_objective(problem, search.tau).restricted(base, free)

    def from_seed(state: Tree) -> Tree:
        index, least = state
        ended, _ = optimizers.minimize(
            problem.streams.optimizer, search.optimizer, objective, seeds[index, free]
        )
        vector = box.from_unit(base.at[free].set(ended.best_point)).at[held].set(values)
        return index + 1, jnp.minimum(least, problem.rank(problem.slots(vector)))

    count = jnp.isfinite(seeds[:, 0]).sum()
    start = 0, jnp.array(problem.m)
    return jax.lax.while_loop(lambda state: state[0] < count, from_seed, start)[1]
