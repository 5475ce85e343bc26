"""Intervals from the simulated score, each by a test that is aimed at its own quantity."""

from typing import Any

import jax
import jax.numpy as jnp
lazy import optax

from rankest_jax import ranks
from rankest_jax._linalg import times
from rankest_jax._types import Numeric
from rankest_jax.inference._ends import ROOM, Ends, Targets
from rankest_jax.inference._problem import Problem, Summaries
from rankest_jax.inference._search import Found
from rankest_jax.optimizers._reach import TOLERANCE, Reach, Reading
from rankest_jax.references._aiming import NUISANCE_WEIGHT, aimed
from rankest_jax.references._simulated_score import Context

# The data's M counts against it only above so many times its value at the estimate.
_MISFIT_ALLOWANCE = 2
# Whitened features this close come from equal data sets, as happens with counts. The data wins
# such ties.
_TIED = 0.03
_DEPTH_OF_A_TIE = 0.25
# Ties and failed runs can make the threshold 0 or infinite, but the search needs a scale.
_RADII = (0.5, 10)
# A smaller lowering of Z comes from ties among counts, and says nothing of the fit.
_NOTICEABLE = 0.25
# Another mode is searched if so many of its half-widths would carry it past an end.
_MODE_REACH = 2


class AimedTest:
    """The test that is aimed at one target, or with `joint` that of the joint region.

    `index` counts the lower end of each target, and then the upper ones.
    """

    def __init__(
        self,
        problem: Problem,
        found: Found,
        targets: Targets,
        index: Numeric,
        highest: int,
        joint: bool = False,
    ) -> None:
        self._problem, self._found, self._highest, self._joint = problem, found, highest, joint
        self._height = lambda point: jnp.append(-targets(point), targets(point))[index]
        context = found.context

        # These two lower the observed Z alone. That only adds to the region, so coverage is kept.
        self._misfit = context.split(context.whiten(found.summaries.values[0])).misfit
        self._first = first = self._judge(found.state.best_point, context, found.summaries, 0)
        comfortable = (1 - ROOM) * first.radius
        self._lowering = jnp.maximum((first.radius - first.depth) ** 2 - comfortable**2, 0)

    def read(self, point: jax.Array) -> Reading:
        vector = self._problem.model.box.from_unit(point)
        context = self._problem.context(vector)
        return self._judge(point, context, self._problem.summaries(vector, context), self._lowering)

    def end(self, enough: Numeric = jnp.inf) -> Ends:
        """The search stops early at a height of `enough`."""
        first, roots, ceiling = self._first, self._found.roots, self._found.context.ceiling
        assert roots is not None
        # Far outside its own region, an estimate is pressed against a bound and has only a sliver.
        exists = jnp.isfinite(self._found.estimate.fit_pvalue) & (first.depth > -first.radius)
        tolerated = jnp.maximum(_MISFIT_ALLOWANCE * self._misfit, ceiling)
        plausible = roots.misfits < tolerated + first.radius**2
        reach = Reach(self.read, self._problem.feasible, 1 if self._joint else NUISANCE_WEIGHT)

        def search(best: tuple[jax.Array, jax.Array], mode: jax.Array) -> tuple[Any, None]:
            """From the estimate if `mode` is −1, and otherwise from that root."""
            furthest, pvalue = best
            other = self._unjudged(roots.points[mode], roots.triangles[mode])
            other = other._replace(radius=first.radius, depth=first.radius)
            distinct = (times(other.triangle, other.point - first.point) ** 2).sum() > 1
            could_pass = other.height + _MODE_REACH * first.radius * other.aim[1] > furthest
            wanted = exists & ((mode < 0) | (plausible[mode] & distinct & could_pass))

            start = optax.tree.where(mode < 0, first, other)
            height, score = reach.highest(start, wanted & (furthest < enough), enough)
            # A search stops a little short, so the end is rounded outward.
            height += TOLERANCE * (height - start.height)
            return (jnp.maximum(furthest, height), jnp.fmax(pvalue, score)), None

        modes = jnp.arange(-1, len(roots.points))
        (height, pvalue), _ = jax.lax.scan(search, (first.height, first.score), modes)
        widened = (self._lowering > _NOTICEABLE) | (self._misfit > ceiling)
        return Ends(height, exists, widened, pvalue)

    def _unjudged(self, point: jax.Array, triangle: jax.Array) -> Reading:
        height, slope, zero = self._height(point), jax.jacfwd(self._height)(point), jnp.zeros(())
        return Reading(point, height, slope, triangle, zero, zero, zero)

    def _judge(
        self, point: jax.Array, context: Context, summaries: Summaries, lowering: Numeric
    ) -> Reading:
        m, reading = self._problem.m, self._unjudged(point, context.triangle)
        whitened = context.whiten(summaries.values)
        parts = context.split(whitened)
        allowance = jnp.zeros(m).at[0].set(_MISFIT_ALLOWANCE * self._misfit)
        if self._joint:
            values = context.joint(parts.score)
        else:
            values = aimed(context, self._problem.pilot, point, self._height, whitened)
        values, valid = summaries.slots(values + context.excess(parts.misfit, allowance))

        accepted = ranks.accepted_among(self._highest, valid)
        others = jnp.where(valid, values, jnp.inf).at[0].set(jnp.inf)
        decisive = others.argsort()[accepted - 1]
        threshold = others[decisive]
        depth = jnp.sqrt(threshold) - jnp.sqrt(jnp.maximum(values[0] - lowering, 0))
        radius = jnp.clip(jnp.sqrt(threshold), *_RADII)
        gap = jnp.linalg.norm(whitened[decisive] - whitened[0])
        is_tied = jnp.isnan(depth) | ((gap < _TIED) & jnp.isfinite(threshold))
        depth = jnp.minimum(jnp.where(is_tied, jnp.fmax(depth, _DEPTH_OF_A_TIE), depth), radius)
        return reading._replace(
            radius=radius,
            depth=jnp.where(valid.sum() > 1, depth, -jnp.inf),
            score=self._problem.fit_pvalue(context, summaries),
        )
