"""The definitions, in plain float64 NumPy and SciPy."""

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist

# Statistical tests fail a correct program this often. Their seeds are arbitrary.
FALSE_ALARM = 1e-3


def gaussian(bandwidth):
    return lambda r: np.exp(-(r**2) / (2 * bandwidth**2))


def matern(bandwidth, nu):
    def profile(r):
        s = np.maximum(np.sqrt(2 * nu) * r / bandwidth, 1e-30)
        return 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s)

    return profile


def mmd2(x, y, profile, unbiased=False):
    x, y = (np.asarray(part, np.float64).reshape(len(part), -1) for part in (x, y))

    def within(part):
        gram, n = profile(cdist(part, part)), len(part)
        return (gram.sum() - np.trace(gram)) / (n * (n - 1)) if unbiased else gram.mean()

    return within(x) + within(y) - 2 * profile(cdist(x, y)).mean()


def smoothed_rank(values, tau=lambda z, y: z / y - 1):
    values = np.asarray(values, np.float64)
    z, ys, m = values[0], np.sort(values[1:]), len(values)
    if z < ys[0]:
        return z / ys[0] / m
    if z >= ys[-1]:
        return (m - 1 + tau(z, ys[-1])) / m
    k = np.searchsorted(ys, z, side="right")
    return (k + (z - ys[k - 1]) / (ys[k] - ys[k - 1])) / m


def finite_differences(function, point, step=1e-6):
    point = np.asarray(point, np.float64)
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
    return np.reshape(slopes, point.shape)


def uniformity_pvalue(ranks, m):
    ranks = np.asarray(ranks)
    assert ranks.min() >= 1 and ranks.max() <= m
    return stats.chisquare(np.bincount(ranks, minlength=m + 1)[1:]).pvalue
