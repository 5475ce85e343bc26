"""A global search of the unit cube by differential evolution (Storn and Price)."""

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import search_noise
from rankest_jax._types import Tree
from rankest_jax.optimizers._loop import Path
from rankest_jax.optimizers._objective import Objective

_CROSSOVER = 0.9


def evolve(
    objective: Objective, candidates: jax.Array, generations: int, neighbours: int
) -> tuple[Path, Path]:
    """The final population, and every point that was tried.

    `candidates` is (tries, members, dimension), and each member starts as the best of its tries.
    A member then breeds only with its nearest `neighbours`, itself included, so with few of them
    separate minima each keep some members.
    """
    tries, members, dimension = candidates.shape

    def breed(population: Path, noise: jax.Array) -> jax.Array:
        points, values = population
        distances = ((points[:, None] - points) ** 2).sum(2)
        near = jax.lax.top_k(-distances, neighbours)[1]

        def child(parent: jax.Array, near: jax.Array, noise: jax.Array) -> jax.Array:
            leader, weight = points[near[values[near].argmin()]], 0.4 + 0.6 * noise[0]
            first = (noise[1] * neighbours).astype(int)
            second = (first + 1 + (noise[2] * (neighbours - 1)).astype(int)) % neighbours
            mutant = parent + weight * (
                leader - parent + points[near[first]] - points[near[second]]
            )
            crossed = jnp.where(
                noise[3:] <= jnp.maximum(_CROSSOVER, noise[3:].min()), mutant, parent
            )
            # Going halfway to a bound lets members approach it without piling up on it.
            return jnp.clip(crossed, parent / 2, (1 + parent) / 2)

        return jax.vmap(child)(points, near, noise)

    # The tries go through the same loop as the children, so the objective is compiled once.
    def select(population: Path, inputs: Tree) -> tuple[Path, Path]:
        index, noise = inputs
        tried = candidates[jnp.minimum(index, tries - 1)]
        points = jnp.where(index < tries, tried, breed(population, noise))
        values = objective.values(points)
        better = values <= population.values
        survivors = jnp.where(better[:, None], points, population.points)
        return Path(survivors, jnp.minimum(values, population.values)), Path(points, values)

    rounds = tries + generations
    noise = search_noise().random((rounds, members, 3 + dimension), np.float32)
    start = Path(candidates[0], jnp.full(members, jnp.inf))
    population, tried = jax.lax.scan(select, start, (jnp.arange(rounds), noise))
    return population, Path(tried.points.reshape(-1, dimension), tried.values.ravel())


def separated_best(population: Path, count: int) -> jax.Array:
    """`count` points, each the best of those that are not close to an earlier one."""

    def take(penalties: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        values = jnp.where(penalties == penalties.min(), population.values, jnp.inf)
        point = population.points[values.argmin()]
        distances = jnp.abs(population.points - point).max(1)
        return penalties + (distances < 0.05) + (distances == 0), point

    return jax.lax.scan(take, jnp.zeros(len(population.values), int), length=count)[1]
