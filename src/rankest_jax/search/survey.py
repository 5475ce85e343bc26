"""The searches behind `region`: for its extent, and for the least rank at a projected point."""

import numpy as np

from rankest_jax.references._tests import Tests
from rankest_jax.search.descent import descend_rank
from rankest_jax.search.ends import exact_ends
from rankest_jax.search.estimate import Search, find
from rankest_jax.search.grid import Survey
from rankest_jax.search.profile import TOLERANCE
from rankest_jax.search.projection import projected_ends
from rankest_jax.search.roots import descend
from rankest_jax.search.targets import Derived, Targets


def survey(tests: Tests, search: Search, max_rank: int) -> Survey:
    found, targets = find(tests, search, all_modes=True), Targets(tests.runs, Derived())
    if found.roots is None:
        ends = projected_ends(tests, found, targets, max_rank)
        others = found.tried.points[found.tried.values < 1]
    else:
        ends = exact_ends(tests, found.roots, found.best, targets, max_rank, joint=True)
        others = found.roots.point[found.roots.modes(found.best)]
    low, high = np.clip(ends.limits, *tests.space.box) if ends.exist else tests.space.near(None)
    centre = found.optimum.point if found.optimum.is_found else (low + high) / 2
    seeds = np.vstack([np.clip(centre, low, high), others])
    return Survey(low, high, seeds, found.optimum.scale if ends.exist else np.ones(len(low)))


def least_ranks(
    tests: Tests, search: Search, seeds: np.ndarray, entries: tuple[int, ...], values: np.ndarray
) -> np.ndarray:
    """The least rank that searches from `seeds` find, with those `entries` of θ at each row."""
    space, held = tests.space, list(entries)
    free = ~np.isin(np.arange(seeds.shape[1]), held)
    least = np.full(len(values), tests.m)
    for seed in seeds[np.isfinite(seeds[:, 0])]:
        vectors = np.tile(space.vector(seed), (len(values), 1))
        vectors[:, held] = values
        starts = space.point(vectors)
        if search.is_by_roots:
            box = space.holding(~free, starts)
            points = descend(tests, starts, box, search.optimizer.steps, TOLERANCE).point
        else:
            options = tests, search.optimizer, search.tau
            points = np.array([descend_rank(*options, start, free).point for start in starts])
        slots = tests.slots(np.where(free, space.vector(points), vectors))
        least = np.minimum(least, tests.rank(slots))
    return least
