"""The simulated score, aimed at one or more quantities with the other parameters as nuisance.

Z = r² + w(K − Kⱼ) + a small share of M. Kⱼ is the part of K that the other parameters could not
explain, and r is its signed root, corrected so that it hardly moves with them. An interval takes
the most favourable setting of the others, so any such movement would widen it. The correction is
learnt from the pairs around θ, so like the joint Z this treats all slots alike. Several
quantities have an r each, along orthogonal directions.
"""

from typing import NamedTuple

from rankest_jax._backend.algebra import chi2_quantile, finite, matvec, normalised, squared_norm
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.references._local_model import LocalModel
from rankest_jax.references._skewness import unskewed_square

# Far from the data a score levels off, but the misfit keeps growing.
_MISFIT_WEIGHT, _MISFIT_SCALE = 0.02, 20
# The usual size of each kind of coefficient in the correction, which sets its ridge.
_ALONG, _ACROSS, _REST = 0.17, 0.17, 0.05
# With more nuisance parameters each matters less, and its coefficients would be mostly noise.
_FEW_NUISANCES = 3
_REST_LIMIT, _LEAST_VARIANCE = 3, 0.2
# The normal deviate of 99.7%.
_ACROSS_DEVIATE = 2.75


class Aim(NamedTuple):
    direction: Array
    """The unit vector of the score along which the quantity rises fastest."""
    error: Array
    """The quantity's standard error."""
    basis: Array
    """(members, quantities, p): the directions of all that are aimed at."""

    def across(self, scores: Array) -> Array:
        """The part of (members, ..., p) scores that leaves those quantities as they are."""
        flat = scores.reshape(len(scores), -1, scores.shape[-1])
        return scores - (flat @ self.basis.mT @ self.basis).reshape(scores.shape)


def aims_at(r_factor: Array, slopes: list[Array]) -> list[Aim]:
    """For quantities with those `slopes`, given the R of the whitened Jacobian."""
    found: list[tuple[Array, Array]] = []
    for slope in slopes:
        direction = xp.linalg.solve(r_factor.mT, finite(slope)[..., None])[..., 0]
        for earlier, _ in found:
            direction = direction - xp.vecdot(direction, earlier)[:, None] * earlier
        found.append(normalised(direction))
    basis = xp.stack([direction for direction, _ in found], 1)
    return [Aim(direction, error, basis) for direction, error in found]


def nuisance_weight(size: int) -> float:
    """w, for `size` parameters.

    A large one adds the noise of each other parameter. A small one lets them wander to where the
    data seems to say less, and a search then misses the ends.
    """
    return 0.12 / max(size - 1, 1) ** 0.7


def nuisance_cost(across: Array, others: int) -> Array:
    """What K − Kⱼ adds to Z, with so many other parameters.

    Its weight grows from w. Past a point that hardly any slot reaches it counts in full, or the
    other parameters could wander to where the model has so much variance that r levels off.
    """
    ceiling = chi2_quantile(_ACROSS_DEVIATE, max(others, 1))
    weight = nuisance_weight(others + 1) * (1 + across / ceiling)
    return weight * across + xp.maximum(across - ceiling, 0)


def squared_root(
    local: LocalModel, aim: Aim, correction: Array, whitened: Array, side: Numeric
) -> Array:
    """r² for each of (members, slots). It is 0 where r points past the bound on that `side`."""
    size = correction.shape[1]

    def root(whitened: Array) -> Array:
        along, across, factors = _factors(local, aim, whitened)
        terms = (across @ correction) * factors
        # Integrating a slope that is linear in `across` halves it. The term in `along` is a change
        # of variance, which for a normal mean gives Student's t.
        shift = terms[..., 1 : 1 + size].sum(-1) / 2 + terms[..., 1 + size :].sum(-1)
        variance = xp.maximum(1 + 2 * matvec(across, tilt(correction)), _LEAST_VARIANCE)
        return ((along - shift) / xp.sqrt(variance))[..., None]

    own = root(local.extras)
    centre = masked_mean(own, local.usable, 1)[:, None]
    roots = root(whitened) - centre
    return unskewed_square(roots, own - centre, local.usable) * (side * roots[..., 0] <= 0)


def nuisance_terms(local: LocalModel, aim: Aim, scores: Array, misfit: Array) -> Array:
    """The rest of Z, apart from the misfit above its ceiling."""
    if (others := aim.basis.shape[2] - aim.basis.shape[1]) == 0:
        return 0 * misfit
    across = unskewed_square(aim.across(scores), aim.across(local.own.score), local.usable)
    by_misfit = _MISFIT_WEIGHT * _MISFIT_SCALE * xp.log1p(misfit / _MISFIT_SCALE)
    return nuisance_cost(across, others) + by_misfit


def tilt(correction: Array) -> Array:
    """The slope of the log spread of r, which points across the aim."""
    return _ALONG * correction[:, :, 0]


def learnt_correction(local: LocalModel, aim: Aim) -> Array:
    """(members, p, factors): how fast r changes with a move across the aim, for each of `_factors`.

    Along each axis this is a ridge regression of a pair's change in r on its own middle.
    """
    pairs, size = local.pairs, aim.direction.shape[1]
    paired, (members, _, _, count, _) = pairs.usable.all(2), pairs.values.shape
    behind, ahead = (pairs.values[:, :, side].reshape(members, size * count, -1) for side in (0, 1))
    changes = matvec(ahead - behind, matvec(local.factors[0], aim.direction))
    factors = _factors(local, aim, (ahead + behind) / 2)[2]
    changes, factors = (
        select(paired, part - masked_mean(part, paired, 2)[:, :, None], 0)
        for part in (changes.reshape(*paired.shape, 1), factors.reshape(*paired.shape, -1))
    )
    moves = pairs.moves @ local.factors[1].mT
    lengths = xp.maximum(squared_norm(moves), 1)[..., None, None]
    ridge = masked_mean(changes**2, paired, 2)[..., None] / lengths + 1e-6
    ridge *= max((size - 1) / _FEW_NUISANCES, 1) ** 2
    slopes = factors.mT @ xp.linalg.solve(
        finite(factors @ factors.mT) + ridge * xp.eye(count), finite(changes)
    )
    # From the axes to the score's own coordinates. An axis that moves nothing tells nothing.
    slopes = xp.linalg.solve(moves.mT @ moves + 0.5 * xp.eye(size), moves.mT @ slopes[..., 0])
    return aim.across(slopes.mT).mT


def _factors(local: LocalModel, aim: Aim, whitened: Array) -> tuple[Array, Array, Array]:
    """The score along the aim and across it; and both with the rest of g, by usual effect."""
    scores = whitened @ local.factors[0]
    along, across = matvec(scores, aim.direction), aim.across(scores)
    rest = _REST_LIMIT * xp.tanh((whitened - scores @ local.factors[0].mT) / _REST_LIMIT)
    factors = [_ALONG * along[..., None], _ACROSS * across, _REST * rest]
    return along, across, xp.concatenate(factors, -1)
