"""Dividing each data set's score by the larger of the model's spread and its own.

All data sets are treated alike, so a test stays exact for a right model. For a slightly wrong one,
such as counts with too much variance, it tends to a sandwich test.
"""

import math

from rankest_jax._backend.algebra import finite, matvec
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.spreads import sums_and_scatter

# Where the logarithm of a right model's own variance is noisier than this, it counts for less.
_TOLERATED_NOISE = 0.2
_MOST_INFLATION = 9
# In standard errors: the furthest that a score counts as, in predicting its own variance.
_FURTHEST = 4


def inflation(spreads: Array, scores: Array, direction: Array, usable: Array) -> Array:
    """For (members, runs): the factor of at least 1 by which a data set's own variance of the score
    along `direction` exceeds that of runs with the same `scores`.

    Comparing like with like matters: a sample with a large variance also has a large spread of
    squares, which under a right model says nothing new.
    """
    if not spreads.shape[2]:
        return xp.ones(usable.shape)
    sums, scatter = sums_and_scatter(spreads.astype(float, copy=False))
    along = matvec(scores, direction)
    weights, unexplained = _regression(finite(sums), along, usable, 1e-3)
    own = finite(xp.vecdot(matvec(scatter, weights[:, None]), weights[:, None]))
    own += masked_mean(unexplained**2, usable, 1)[:, None] + 0.05

    near = xp.clip(xp.concatenate([scores, along[..., None]], 2), -_FURTHEST, _FURTHEST)
    predictors = xp.concatenate([near[..., :-1], near[..., -1:] ** 2], 2)
    _, excess = _regression(predictors, xp.log(own), usable, 0.03)
    noise = 1.25 * masked_mean(abs(excess), usable, 1)[:, None]
    trust = xp.minimum(_TOLERATED_NOISE / (noise + 1e-9), 1) ** 2
    return xp.exp(xp.clip(trust * excess, 0, math.log(_MOST_INFLATION)))


def _regression(
    predictors: Array, response: Array, usable: Array, ridge: float
) -> tuple[Array, Array]:
    """The coefficients, and the residual that each run has when it is left out."""
    predictors, response = (
        select(usable, finite(part - masked_mean(part, usable, 1)[:, None]), 0)
        for part in (predictors, response)
    )
    scale = xp.sqrt((predictors**2).sum(1, keepdims=True)) + 1e-9
    scaled = predictors / scale
    solved = xp.linalg.solve(scaled.mT @ scaled + ridge * xp.eye(scaled.shape[2]), scaled.mT)
    coefficients, leverage = matvec(solved, response), xp.vecdot(scaled, solved.mT)
    residuals = (response - matvec(scaled, coefficients)) / xp.maximum(1 - leverage, 0.2)
    return coefficients / scale[:, 0], residuals
