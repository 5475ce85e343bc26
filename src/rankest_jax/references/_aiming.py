"""The simulated score, aimed at one quantity with the other parameters as nuisance.

Z = r² + w(K − Kⱼ) + a small share of M. Kⱼ is the part of K that the other parameters could not
explain, and r is its signed root, corrected so that it hardly moves with them. An interval takes
the most favourable setting of the others, so any such movement would widen it. The correction is
learnt from pilot runs at and near θ, so like the joint Z this treats all slots alike.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
lazy from jax.scipy.sparse.linalg import cg
lazy from scipy import stats

from rankest_jax import _blocking
from rankest_jax._arrays import search_noise
from rankest_jax._linalg import direction, ridge_qr, row_products, times
from rankest_jax._sharding import shared
from rankest_jax.references._simulated_score import Context
from rankest_jax.references._skewness import unskewed_square
from rankest_jax.sampling import Pilot

NUISANCE_WEIGHT = 0.1
"""w. A large one adds the noise of each other parameter, and a small one lets them wander to where
the data seems to say less."""
# w grows with K − Kⱼ, and has doubled at this quantile of it.
_DOUBLING_LEVEL = 0.999
# Far from the data a score levels off, but the misfit keeps growing.
_MISFIT_WEIGHT, _MISFIT_SCALE = 0.03, 20

_MOVED_RUNS = 200
# In standard errors, and in the unit cube where that is shorter.
_MOVE, _LONGEST_MOVE = 1.3, 0.2
# The expected size of each kind of coefficient in the correction, which sets its ridge.
_CONSTANT, _ALONG, _ACROSS, _REST = 0.1, 0.17, 0.1, 0.08
# With more nuisance parameters each matters less, and its coefficients would be mostly noise.
_FEW_NUISANCES = 3
_REST_LIMIT, _LEAST_VARIANCE = 3, 0.2


class _Split(NamedTuple):
    """Whitened features: the score along the aim, the score across it, and the rest."""

    along: jax.Array
    across: jax.Array
    rest: jax.Array

    @classmethod
    def of(cls, context: Context, aim: jax.Array, whitened: jax.Array) -> _Split:
        score = context.split(whitened).score
        along, rest = times(score, aim), whitened - times(score, context.basis.T)
        return cls(along, score - along[:, None] * aim, _REST_LIMIT * jnp.tanh(rest / _REST_LIMIT))

    @property
    def factors(self) -> jax.Array:
        """Each term of the correction is an entry of `across` times one of these."""
        constant = jnp.full_like(self.along, _CONSTANT)
        return jnp.column_stack(
            [_ALONG * self.along, constant, _ACROSS * self.across, _REST * self.rest]
        )

    @property
    def terms(self) -> jax.Array:
        return row_products(self.across, self.factors)

    def corrected(self, coefficients: jax.Array) -> jax.Array:
        weights = times(self.across, coefficients)
        shift = (weights * self.factors)[:, 1:].sum(1)
        # The term in `along` is a change of variance. For a normal mean this gives Student's t.
        variance = jnp.clip(1 + 2 * _ALONG * weights[:, 0], min=_LEAST_VARIANCE)
        return (self.along - shift) * jax.lax.rsqrt(variance)


def aimed(
    context: Context,
    pilot: Pilot,
    point: jax.Array,
    target: Callable[[jax.Array], jax.Array],
    whitened: jax.Array,
) -> jax.Array:
    """Z for each row of `whitened`, aimed at `target`, a function on the unit cube."""
    slope = jax.jacfwd(target)(point)
    aim, error = direction(context.triangle, slope)
    slots, extras = (_Split.of(context, aim, g) for g in (whitened, context.extras))
    root, extra_roots = slots.along, extras.along
    if len(point) > 1:
        points = _moved_points(context, pilot, point, slope)
        features, usable = _runs_at(context, pilot, points)
        before, had_run = jax.tree.map(lambda part: part[: len(points)], (extras, context.usable))
        after = _Split.of(context, aim, context.whiten(features))
        rises = (jax.vmap(target)(points) - target(point)) / (error + 1e-30)
        coefficients = _correction(before, after, rises, usable & had_run)
        root, extra_roots = slots.corrected(coefficients), extras.corrected(coefficients)

    centre = extra_roots.mean(where=context.usable)
    value = unskewed_square(root[:, None] - centre, extra_roots[:, None] - centre, context.usable)
    if len(point) == 1:
        return value
    across, doubling = (slots.across**2).sum(1), stats.chi2.ppf(_DOUBLING_LEVEL, len(point) - 1)
    misfit = _MISFIT_SCALE * jnp.log1p(context.split(whitened).misfit / _MISFIT_SCALE)
    weight = NUISANCE_WEIGHT * (1 + across / doubling)
    return value + weight * across + _MISFIT_WEIGHT * misfit


def _moved_points(context: Context, pilot: Pilot, point: jax.Array, slope: jax.Array) -> jax.Array:
    """Points about a standard error away, at which the target is the same to first order."""
    size, runs = len(point), min(pilot.whole_batches(_MOVED_RUNS), len(context.extras))
    triangle = ridge_qr(jnp.vstack([context.jacobian, _MOVE / _LONGEST_MOVE * jnp.eye(size)]))[1]
    aim, inverse = direction(triangle, slope)[0], solve_triangular(triangle, jnp.eye(size))
    moves = jnp.asarray(_MOVE * search_noise().standard_normal((runs, size)), float)
    return jnp.clip(point + times(moves - jnp.outer(times(moves, aim), aim), inverse.T), 0, 1)


def _runs_at(context: Context, pilot: Pilot, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The features of the first extras, each made anew from its key at a point of its own."""

    vectors = pilot.model.box.from_unit(points)

    def run(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        features, usable = pilot.summarise(context.features, vectors[index], index[None])
        return features[0], usable[0] & pilot.model.allows(vectors[index])

    in_batches = functools.partial(_blocking.map_each, run, limit=pilot.batch_size)
    return shared(in_batches, jnp.arange(len(points)), pilot.mesh)


def _correction(before: _Split, after: _Split, rises: jax.Array, usable: jax.Array) -> jax.Array:
    """A ridge regression of the change in `along` that the target's rise does not account for."""
    size = before.across.shape[1]
    moved = ((after.across - before.across) ** 2).sum(1) / (size * _MOVE**2)
    weights = jnp.where(usable, 1 / (1 + moved), 0)
    errors = jnp.where(usable, after.along - before.along - rises, 0)
    ridge = times(weights, errors**2) / jnp.maximum(usable.sum(), 1) + 1e-6
    ridge *= max((size - 1) / _FEW_NUISANCES, 1) ** 2
    design = after.terms - before.terms

    def normal_equations(coefficients: jax.Array) -> jax.Array:
        return times(weights * times(design, coefficients), design) + ridge * coefficients

    right = times(weights * errors, design)
    return cg(normal_equations, right, maxiter=20, tol=1e-3)[0].reshape(size, -1)
