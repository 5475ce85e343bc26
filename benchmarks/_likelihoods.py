"""Maximum likelihood and information bounds for the benchmark tasks, in float64 SciPy."""

import numpy as np
from scipy import linalg, optimize, stats


def gaussian(residuals, covariance):
    """Of independent columns."""
    root = linalg.cholesky(covariance, lower=True, check_finite=False)
    white = linalg.solve_triangular(root, residuals, lower=True, check_finite=False)
    return -(white**2).sum() / 2 - residuals[0].size * np.log(root.diagonal()).sum()


def _ma2(theta, x):
    first, second = theta
    if abs(first) >= 1 + second:
        return -np.inf
    bands = np.outer([1 + first**2 + second**2, first * (1 + second), second], np.ones(len(x)))
    root = linalg.cholesky_banded(bands, lower=True)
    return -np.log(root[0]).sum() - (linalg.solve_banded((2, 0), root, x) ** 2).sum() / 2


def _decay(theta, x):
    a, b, sigma = theta
    residuals = x - a * np.exp(-b * np.linspace(0, 4, len(x)))
    return -len(x) * np.log(sigma) - ((residuals / sigma) ** 2).sum() / 2


def _bivariate_normal(theta, x):
    (first, second), rho = ((x - theta[:2]) / theta[2:4]).T, theta[4]
    form = (first**2 - 2 * rho * first * second + second**2).sum() / (1 - rho**2)
    return -form / 2 - len(x) * np.log(theta[2] * theta[3] * np.sqrt(1 - rho**2))


def _gev(theta, x):
    mu, sigma, xi = theta
    inner = xi * (x - mu) / sigma
    if inner.min() <= -1:
        return -np.inf
    gumbel = np.log1p(inner) / xi if xi else (x - mu) / sigma
    return (-np.log(sigma) - (1 + xi) * gumbel - np.exp(-gumbel)).sum()


LOG_LIKELIHOODS = {
    "exponential": lambda theta, x: len(x) * np.log(theta[0]) - theta[0] * x.sum(),
    "normal": lambda theta, x: (-np.log(theta[1]) - ((x - theta[0]) / theta[1]) ** 2 / 2).sum(),
    "ma2": _ma2,
    "poisson": lambda theta, x: x.sum() * np.log(theta[0]) - len(x) * theta[0],
    "decay": _decay,
    "bivariate_normal": _bivariate_normal,
    "gev": _gev,
}


def maximum_likelihood(log_likelihood, data, start, box):
    """The maximum within the box. Starting at the truth can only flatter it."""
    data, bounds = np.float64(data), list(zip(box.low, box.high, strict=True))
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
    best, data = maximum_likelihood(log_likelihood, data, start, box), np.float64(data)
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


def g_and_k_bound(theta, n):
    """The Cramér-Rao standard deviations, by quadrature over the normal z behind each draw."""
    z = np.linspace(-8, 8, 40_001)

    def quantile(theta):
        a, b, g, k = theta
        return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * z * (1 + z**2) ** k

    x = quantile(theta)
    log_density = stats.norm.logpdf(z) - np.log(np.gradient(x, z))
    shifts = [(quantile(theta + h) - quantile(theta - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
    scores = np.array([np.gradient(s, x) + s * np.gradient(log_density, x) for s in shifts])
    information = np.trapezoid(scores[:, None] * scores * stats.norm.pdf(z), z)
    return np.sqrt(np.diag(np.linalg.inv(n * information)))
