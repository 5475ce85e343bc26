"""Maximum likelihood and profile-likelihood intervals, in float64 SciPy."""

import collections

import numpy as np
from scipy import linalg, optimize, stats

Box = collections.namedtuple("Box", ["low", "high"])


def gaussian(residuals, covariance):
    """Of independent columns."""
    root = linalg.cholesky(covariance, lower=True, check_finite=False)
    white = linalg.solve_triangular(root, residuals, lower=True, check_finite=False)
    return -(white**2).sum() / 2 - residuals[0].size * np.log(root.diagonal()).sum()


def maximum_likelihood(log_likelihood, data, start, box):
    """The maximum within the box. Starting at the truth can only flatter it."""
    bounds = list(zip(box.low, box.high, strict=True))
    for _ in range(2):
        with np.errstate(invalid="ignore"):
            start = optimize.minimize(
                lambda theta: -log_likelihood(theta, data),
                start,
                method="Nelder-Mead",
                bounds=bounds,
            ).x
    return start


def profile_likelihood(log_likelihood, data, start, box, with_ends=True):
    """Three rows: the maximum, and the ends of each parameter's 95% profile-likelihood interval."""
    best = maximum_likelihood(log_likelihood, data, start, box)
    floor = log_likelihood(best, data) - stats.chi2.ppf(0.95, 1) / 2

    def end(j, sign):
        def depth(value):
            def loss(others):
                return -max(log_likelihood(np.insert(others, j, value), data), -1e9)

            others, bounds = np.delete(best, j), np.delete([box.low, box.high], j, axis=1).T
            if not len(others):
                return -loss(others) - floor
            options = {"bounds": bounds, "method": "Powell" if loss(others) == 1e9 else "SLSQP"}
            return -optimize.minimize(loss, others, **options).fun - floor

        inner, step = best[j], sign * (box.high[j] - box.low[j]) / 100
        while (outer := np.clip(inner + step, box.low[j], box.high[j])) != inner:
            if depth(outer) < 0:
                return optimize.brentq(depth, inner, outer, xtol=abs(step) / 1000)
            inner, step = outer, 1.5 * step
        return inner

    ends = [[end(j, sign) if with_ends else np.nan for j in range(len(best))] for sign in (-1, 1)]
    return np.array([best, *ends])
