"""The search for the best θ, and the verdict on where it ends."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from rankest_jax import ranks
from rankest_jax._backend.loops import Exhausted
from rankest_jax._backend.namespace import rows_of, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.optimizers import Optimizer, Path, gauss_newton
from rankest_jax.optimizers._gauss_newton import TOLERANCE, GaussNewton, standard_errors
from rankest_jax.optimizers._gradient import Gradient
from rankest_jax.references._tests import Tests
from rankest_jax.search.descent import Optimum, best_starts, descend_rank
from rankest_jax.search.roots import Roots, descend, find_roots
from rankest_jax.search.smoothness import has_true_slope
from rankest_jax.search.verdict import Verdict, verdict_at
from rankest_jax.simulation.space import Space


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Search:
    """The checked options of a search."""

    init: Array | None
    tau: ranks.Tau | None
    optimizer: Optimizer = jax.tree.static()

    @property
    def is_by_roots(self) -> bool:
        return isinstance(self.optimizer, GaussNewton)


class Found(NamedTuple):
    optimum: Optimum
    verdict: Verdict | None
    """None if the budget ran out first, or none was asked for."""
    tried: Path
    """Points at which the smoothed rank is known."""
    roots: Roots | None
    """Those of the simulated score, if the search was by roots or all modes were asked for."""
    best: Numeric


def find(
    tests: Tests, search: Search, all_modes: bool = False, reserve: int = 0, judge: bool = True
) -> Found:
    """Under a budget, ends that are to follow want a `reserve` of runs."""
    budget, size = tests.runs.budget, tests.model.box.size
    # Where runs are costly, the search stops at the precision that the data itself has.
    is_frugal = tests.model.python_simulator is not None or bool(np.isfinite(budget.limit))
    init = None if search.init is None else tests.space.point(xp.asarray(search.init, float))
    tried, roots, best = Path(xp.zeros((0, size)), xp.zeros(0)), None, 0
    optimum = Optimum(xp.full(size, xp.nan), xp.ones(size), False, False, 0, _no_path(search, size))
    for_ends = all_modes or reserve > 0
    try:
        if not search.is_by_roots:
            if init is None:
                tried = best_starts(tests, search.tau)
                init = tried.points[tried.values.argmin()]
                optimum = optimum._replace(point=init, is_found=True)
            optimum = descend_rank(tests, search.optimizer, search.tau, init, np.ones(size, bool))
            init = optimum.point
        if search.is_by_roots or (for_ends and tests.problem.is_score):
            steps = (search.optimizer if search.is_by_roots else gauss_newton()).steps
            roots, best = find_roots(tests, init, steps, is_frugal, all_modes, tests.m + reserve)
            optimum = _by_root(rows_of(roots, best)) if search.is_by_roots else optimum
        # If only the search for further roots was cut short, the reserve is still there to use.
        budget.is_spent = budget.is_spent and not optimum.converged
        if tests.model.box.coding.integers.any():
            optimum = _with_whole_numbers(tests, search, optimum)
        verdict = _verdict(tests, search, optimum) if judge else None
    except Exhausted:
        budget.is_spent, verdict = True, None
    tried = jax.tree.map(lambda *parts: xp.concatenate(parts), tried, optimum.path)
    return _on_circles(tests.space, Found(optimum, verdict, tried, roots, best))


def _with_whole_numbers(tests: Tests, search: Search, optimum: Optimum) -> Optimum:
    """The integers rounded, and the other parameters fitted anew."""
    coding, space = tests.model.box.coding, tests.space
    point = space.point(coding.rounded(space.vector(optimum.point)))
    if not search.is_by_roots:
        return optimum._replace(point=point)
    box = space.holding(coding.integers, point)
    root = rows_of(descend(tests, point[None], box, search.optimizer.steps, TOLERANCE), 0)
    return optimum._replace(point=root.point, converged=root.converged & optimum.is_found)


def _on_circles(space: Space, found: Found) -> Found:
    """With the estimate's angles on their circles, and all other points within half a turn."""
    centre, roots = space.nearest(found.optimum.point), found.roots
    return found._replace(
        optimum=found.optimum._replace(point=centre),
        tried=found.tried._replace(points=space.nearest(found.tried.points, centre)),
        roots=roots and roots._replace(point=space.nearest(roots.point, centre)),
    )


def _no_path(search: Search, size: int) -> Path:
    rows = search.optimizer.steps + 1
    return Path(xp.full((rows, size), xp.nan), xp.full(rows, xp.nan))


def _by_root(root: Roots) -> Optimum:
    is_found, scale = xp.isfinite(root.site.surprise), standard_errors(root.site.r_factor)
    return Optimum(root.point, scale, is_found, root.converged, root.steps, root.path)


def _verdict(tests: Tests, search: Search, optimum: Optimum) -> Verdict:
    verdict = verdict_at(tests, optimum.point)
    if not isinstance(search.optimizer, Gradient):
        return verdict
    check = tests.model.compiled.jit(has_true_slope)
    is_trusted = xp.asarray(check(tests.problem, optimum.point, optimum.scale))
    return verdict._replace(has_true_slope=is_trusted)
