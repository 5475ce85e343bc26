"""The regression that moves a cloud: of θ on the features of single runs, read off at the data.

Features and cells are given as their excess over the data's, so the data lies at zero. Arrays have
the shape (members, runs, ...).
"""

from typing import NamedTuple

from rankest_jax._backend.algebra import finite, matvec, squared_norm
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array

# The furthest run weighs exp(−this) of the nearest.
_DISCOUNT = 3.5
# In standard deviations of the cloud: the furthest that the data counts as, and a move may go.
_FURTHEST = 4
_RIDGE = 1.5
# In standard deviations of the runs' own distances from their mean.
_UNUSUAL = 3


class Fitted(NamedTuple):
    prediction: Array
    covariance: Array
    """Of its error, from leaving out each run."""
    unlikeness: Array
    distances: Array
    """How unlike the data each run is, in what θ affects. It is infinite for one that failed."""


def regress(design: Array, features: Array, cells: Array, usable: Array, is_small: bool) -> Fitted:
    """`design` holds each run's θ. A second regression favours the runs nearest the data."""
    summary = cells.astype(float) if is_small else _cell_summary(design, cells, usable)
    predictors = xp.concatenate([features, summary], -1)
    distances = _weighted(design, predictors, usable * 1.0, usable).distances
    places = (distances[:, :, None] > distances[:, None]).mean(2)
    return _weighted(design, predictors, xp.exp(-_DISCOUNT * places) * usable, usable)


def _weighted(design: Array, predictors: Array, weights: Array, usable: Array) -> Fitted:
    (count, size), weights = design.shape[1:], weights[..., None]
    weights = weights / (weights.sum(1, keepdims=True) + 1e-30)
    centre, mean = (weights * design).sum(1), (weights * predictors).sum(1)
    targets, predictors = design - centre[:, None], predictors - mean[:, None]
    spread = xp.sqrt((weights * predictors**2).sum(1)) + 1e-6
    predictors, observed = predictors / spread[:, None], -mean / spread

    # A feature that θ hardly explains is mostly noise, so it gets a heavier ridge.
    cross = (weights * targets).mT @ predictors
    explained = (cross * _solve((weights * targets).mT @ targets, cross, 1e-6)).sum(1)
    chance = size * (weights**2).sum(1)
    relevance = xp.clip((explained - chance) / (1 - xp.minimum(chance, 0.9)), 0.02, 1)
    scaled = predictors * relevance[:, None]
    solved = _solve((weights * scaled).mT @ scaled, (weights * scaled).mT, _RIDGE / count)
    coefficients, leverage = solved @ targets, xp.vecdot(scaled, solved.mT)[..., None] + weights
    errors = (targets - scaled @ coefficients) / xp.maximum(1 - leverage, 0.2)

    offset = matvec(coefficients.mT, relevance * observed.clip(-_FURTHEST, _FURTHEST))
    shares, gaps = relevance / relevance.sum(1, keepdims=True), predictors - observed[:, None]
    distances = squared_norm(targets - errors - offset[:, None]) / size
    distances = xp.log1p(distances) + matvec(xp.log1p(gaps**2), shares)
    prediction, longest = centre + offset, _FURTHEST + size**0.5
    return Fitted(
        prediction=finite(
            prediction / xp.maximum(squared_norm(prediction) ** 0.5 / longest, 1)[:, None]
        ),
        covariance=finite((weights * errors).mT @ errors),
        unlikeness=_unlikeness(observed, predictors, shares, weights[..., 0]),
        distances=xp.where(usable, distances, xp.inf),
    )


def _unlikeness(observed: Array, predictors: Array, shares: Array, weights: Array) -> Array:
    """How far the data lies from the cloud's mean, where hardly any of its runs passes 1.

    The runs set that limit, since a distance that rests on few features varies more by chance.
    """
    own = matvec(xp.log1p(predictors**2), shares)
    mean = xp.vecdot(weights, own)
    limit = mean + _UNUSUAL * xp.sqrt(xp.vecdot(weights, (own - mean[:, None]) ** 2))
    return xp.vecdot(shares, xp.log1p(observed**2)) / xp.maximum(limit, 1)


def _solve(matrix: Array, right: Array, ridge: float) -> Array:
    return xp.linalg.solve(finite(matrix) + ridge * xp.eye(matrix.shape[-1]), finite(right))


def _cell_summary(design: Array, cells: Array, usable: Array) -> Array:
    """For each parameter the cells weighted by their slope in it, and the size of what is left.

    Each half of the runs gets the slopes of the other, or it would seem to predict itself.
    """
    members, count, size = design.shape
    halves = (members, 2, count // 2)
    design = xp.concatenate([design, xp.ones((members, count, 1))], -1)
    design = select(usable, design, 0).reshape(*halves, -1)
    cells = select(usable, cells, 0).reshape(*halves, -1).astype(float)
    fitted = _solve(design.mT @ design, design.mT @ cells, 1e-3)
    variance = ((cells - design @ fitted) ** 2).mean(2, keepdims=True)
    scale = (variance + 0.3 * variance.mean(-1, keepdims=True) + 1e-12) ** -0.5

    scale, fitted = scale[:, ::-1], fitted[:, ::-1]
    slopes, level = fitted[:, :, :size] * scale, fitted[:, :, size:] * scale
    both = xp.concatenate([0 * level, cells * scale], 2) - level
    products = slopes @ slopes.mT
    ridge = 1e-3 * xp.linalg.trace(products)[..., None, None] / size * xp.eye(size)
    moves = _solve(products + ridge, slopes @ both.mT, 1e-9).mT
    rest = xp.log(((both - moves @ slopes) ** 2).mean(-1, keepdims=True) + 1e-9)
    summary = xp.concatenate([moves, rest], -1)
    return (summary[:, :, 1:] - summary[:, :, :1]).reshape(members, count, -1)
