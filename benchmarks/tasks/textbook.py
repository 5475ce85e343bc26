"""The library's ready models, each with a true θ and, where it has one, a float64 likelihood."""

import numpy as np
from scipy import linalg, stats

import rankest_jax as rk
from tasks.task import Task


def _exponential(theta, x):
    return len(x) * np.log(theta[0]) - theta[0] * x.sum()


def _normal(theta, x):
    return (-np.log(theta[1]) - ((x - theta[0]) / theta[1]) ** 2 / 2).sum()


def _poisson(theta, x):
    return x.sum() * np.log(theta[0]) - len(x) * theta[0]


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


def _g_and_k_bound(theta, n):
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


def _profile_by_bound(_, x, truth, box, with_ends):
    """An estimate that is off by the Cramér-Rao bound, and the interval that goes with it."""
    return truth + np.outer([1, -1.96, 1.96], _g_and_k_bound(truth, len(x)))


TEXTBOOK = {
    "exponential": Task(rk.models.exponential, [2], _exponential),
    "normal": Task(rk.models.normal, [-4, 3], _normal),
    "g_and_k": Task(rk.models.g_and_k, [3, 1, 2, 0.5], profile=_profile_by_bound),
    "ma2": Task(rk.models.ma2, [0.6, 0.2], _ma2),
    "poisson": Task(rk.models.poisson, [3], _poisson),
    "decay": Task(rk.models.decay, [2, 1.5, 0.1], _decay),
    "bivariate_normal": Task(rk.models.bivariate_normal, [1, -1, 1, 2, 0.6], _bivariate_normal),
    "gev": Task(rk.models.gev, [3.87, 0.2, -0.05], _gev),
    "normal_10": Task(lambda n=10: rk.models.normal(n), [-4, 3], _normal),
}
NO_LIKELIHOOD = {
    "alpha_stable": Task(rk.models.alpha_stable, [1.5, 0.1, 1, 2]),
    "mg1_queue": Task(rk.models.mg1_queue, [1, 4, 0.2]),
    "ricker": Task(rk.models.ricker, [3.8, 0.3, 10]),
    "stochastic_volatility": Task(rk.models.stochastic_volatility, [-1, 0.95, 0.25]),
    "sir": Task(rk.models.sir, [0.615, 0.192]),
    "two_moons": Task(rk.models.two_moons, [-0.82, -0.58]),
    "private_normal": Task(rk.models.private_normal, [1, 1]),
}
