"""Intervals from the simulated score, each by a test that is aimed at its own quantity."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankest_jax import ranks
from rankest_jax._linalg import ridge_qr, times
from rankest_jax.inference._ends import ROOM, Ends, Targets
from rankest_jax.inference._estimate import Found
from rankest_jax.inference._problem import Problem, Summaries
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


class AimedTests:
    """A test for each target, or with `joint` the test of the joint region for all.

    Ends are numbered: first the lower one of each target, and then the upper ones.
    """

    def __init__(
        self, problem: Problem, found: Found, targets: Targets, highest: int, joint: bool = False
    ) -> None:
        self._problem, self._found, self._targets = problem, found, targets
        self._highest, self._joint = highest, joint
        centre, context = found.state.best_point, found.context
        self._count = len(targets(centre))
        self._weight = 1 if joint else NUISANCE_WEIGHT

        # These two lower the observed Z alone. That only adds to the region, so coverage is kept.
        self._misfit = context.split(context.whiten(found.summaries.values[0])).misfit
        lower = jax.lax.map(
            lambda end: self._judge(centre, end, context, found.summaries, 0),
            jnp.arange(self._count),
        )
        upper = lower._replace(height=-lower.height, slope=-lower.slope)
        self._first = first = jax.tree.map(lambda *both: jnp.concatenate(both), lower, upper)
        comfortable = (1 - ROOM) * first.radius
        self._lowerings = jnp.maximum((first.radius - first.depth) ** 2 - comfortable**2, 0)

    def read(self, point: jax.Array, end: Any) -> Reading:
        vector = self._problem.model.box.from_unit(point)
        context = self._problem.context(vector)
        summaries = self._problem.summaries(vector, context)
        return self._judge(point, end, context, summaries, self._lowerings[end])

    def ends(self, sought: jax.Array | None = None) -> Ends:
        """Given `sought` values, each search stops once it shows that its interval holds them."""
        enough = (
            jnp.full(2 * self._count, jnp.inf) if sought is None else jnp.append(-sought, sought)
        )
        first, found, roots = self._first, self._found, self._found.roots
        assert roots is not None
        # Far outside its own region, an estimate is pressed against a bound and has only a sliver.
        exist = jnp.isfinite(found.estimate.fit_pvalue) & (first.depth > -first.radius).all()
        tolerated = jnp.maximum(_MISFIT_ALLOWANCE * self._misfit, found.context.ceiling)
        plausible = roots.misfits < tolerated + first.radius.max() ** 2

        def search(best: tuple[jax.Array, jax.Array], job: Any) -> tuple[Any, None]:
            """From the estimate if `mode` is −1, and otherwise from that root."""
            (heights, pvalue), (mode, end) = best, job
            own = jax.tree.map(lambda part: part[end], first)
            other = self._unjudged(roots.points[mode], end, roots.jacobians[mode])
            other = other._replace(radius=own.radius, depth=own.radius)
            distinct = (times(other.triangle, other.point - own.point) ** 2).sum() > 1
            could_pass = other.height + _MODE_REACH * own.radius * other.aim[1] > heights[end]
            wanted = exist & ((mode < 0) | (plausible[mode] & distinct & could_pass))

            start, feasible = optax.tree.where(mode < 0, own, other), self._problem.feasible
            reach = Reach(lambda point: self.read(point, end), feasible, self._weight)
            height, score = reach.highest(start, wanted & (heights[end] < enough[end]), enough[end])
            # A search stops a little short, so the end is rounded outward.
            height += TOLERANCE * (height - start.height)
            return (heights.at[end].max(height), jnp.fmax(pvalue, score)), None

        jobs = tuple(np.mgrid[-1 : len(roots.points), : 2 * self._count].reshape(2, -1))
        (heights, pvalue), _ = jax.lax.scan(search, (first.height, first.score[0]), jobs)
        widened = (self._lowerings > _NOTICEABLE).any() | (self._misfit > found.context.ceiling)
        return Ends(-heights[: self._count], heights[self._count :], exist, widened, pvalue)

    def _target(self, end: Any) -> Callable[[jax.Array], jax.Array]:
        return lambda point: self._targets(point)[end % self._count]

    def _unjudged(self, point: jax.Array, end: Any, jacobian: jax.Array) -> Reading:
        sign, zero = jnp.where(end < self._count, -1, 1), jnp.zeros(())
        height, slope = self._target(end)(point), jax.jacfwd(self._target(end))(point)
        return Reading(point, sign * height, sign * slope, ridge_qr(jacobian)[1], zero, zero, zero)

    def _judge(
        self, point: jax.Array, end: Any, context: Context, summaries: Summaries, lowering: Any
    ) -> Reading:
        m, reading = self._problem.m, self._unjudged(point, end, context.jacobian)
        whitened = context.whiten(summaries.values)
        parts = context.split(whitened)
        allowance = jnp.zeros(m).at[0].set(_MISFIT_ALLOWANCE * self._misfit)
        if self._joint:
            values = context.joint(parts.score)
        else:
            values = aimed(context, self._problem.pilot, point, self._target(end), whitened)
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
