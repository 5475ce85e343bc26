import jax
import numpy as np
import oracles
import pytest
from scipy import integrate, special, stats

from rankest_jax import models

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("model", "theta", "distribution"),
    [
        (models.exponential, {"rate": 2.0}, stats.expon(scale=0.5)),
        (models.normal, {"mu": -4.0, "sigma": 3.0}, stats.norm(-4, 3)),
        *(
            (models.gev, {"mu": 3.9, "sigma": 0.2, "xi": xi}, stats.genextreme(-xi, 3.9, 0.2))
            for xi in (-0.4, 0.0, 0.005, 0.3)
        ),
    ],
)
def test_draws_match_scipy(model, theta, distribution):
    draws = model(100_000).simulate(KEY, theta)
    assert stats.kstest(draws, distribution.cdf).pvalue > oracles.FALSE_ALARM


def test_gev_is_smooth_at_zero():
    def draws(xi):
        return models.gev(99).simulate(KEY, {"mu": 0.0, "sigma": 1.0, "xi": xi})

    for xi in (0.0, 1e-6, -1e-6):
        np.testing.assert_allclose(jax.jacfwd(draws)(xi), draws(0.0) ** 2 / 2, rtol=1e-3)


def test_port_pirie_gives_the_published_maximum_likelihood():
    negated_xi, mu, sigma = stats.genextreme.fit(models.port_pirie())
    np.testing.assert_allclose([mu, sigma, -negated_xi], [3.875, 0.198, -0.050], atol=1e-3)


def runs(model, theta, count):
    simulate = jax.jit(jax.vmap(model.simulate, (0, None)))
    return np.float64(simulate(jax.random.split(KEY, count), theta))


def assert_means(values, expected):
    """Each mean over axis 0 is within 4.5 standard errors of its expected value."""
    error = values.std(0) / np.sqrt(len(values))
    np.testing.assert_array_less(np.abs(values.mean(0) - expected), 4.5 * error + 1e-3)


def assert_same_law(first, second):
    assert stats.ks_2samp(first, second).pvalue > oracles.FALSE_ALARM


def test_poisson_frequencies():
    counts = runs(models.poisson(100_000), {"rate": 3.0}, 1)[0]
    assert_means(counts[:, None] == np.arange(12), stats.poisson(3).pmf(np.arange(12)))


def test_bivariate_normal_moments():
    theta = {"mu1": 1.0, "mu2": -1.0, "sigma1": 1.0, "sigma2": 2.0, "rho": 0.6}
    centred = runs(models.bivariate_normal(100_000), theta, 1)[0] - [1, -1]
    assert_means(centred, 0)
    assert_means(centred[:, :, None] * centred[:, None], [[1, 1.2], [1.2, 4]])


def test_g_and_k_quantiles():
    shares = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    z = stats.norm.ppf(shares)
    quantiles = 3 + (1 + 0.8 * (1 - np.exp(-2 * z)) / (1 + np.exp(-2 * z))) * z * np.sqrt(1 + z * z)
    draws = runs(models.g_and_k(100_000), {"A": 3.0, "B": 1.0, "g": 2.0, "k": 0.5}, 1)[0]
    assert_means(draws[:, None] < quantiles, shares)


@pytest.mark.parametrize(
    ("alpha", "beta"), [(1.5, 0.1), (0.6, -1.0), (0.8, 0.7), (1.0, 0.5), (1.0005, -0.9), (2.0, 1.0)]
)
def test_alpha_stable_matches_scipy(alpha, beta, monkeypatch):
    monkeypatch.setattr(stats.levy_stable, "parameterization", "S0")
    theta = {"alpha": alpha, "beta": beta, "gamma": 3.0, "delta": 2.0}
    draws = runs(models.alpha_stable(100_000), theta, 1)[0]
    points = np.array([-20, -5, -1, 1, 3, 4, 9, 30])
    assert np.isfinite(draws).all()
    assert_means(draws[:, None] < points, stats.levy_stable.cdf((points - 2) / 3, alpha, beta))


def test_ma2_autocovariances_hold_from_the_first_row():
    series = runs(models.ma2(4), {"theta1": 0.6, "theta2": 0.2}, 50_000)
    assert_means(series[:, :1] * series, [1.4, 0.72, 0.2, 0])


def test_the_queue_matches_arrival_and_departure_times():
    rng, departures = np.random.default_rng(0), [np.zeros(20_000)]
    for arrivals in rng.exponential(5, (20, 20_000)).cumsum(0):
        departures.append(np.maximum(departures[-1], arrivals) + rng.uniform(1, 5, 20_000))
    gaps = runs(models.mg1_queue(20), {"theta1": 1.0, "theta2": 4.0, "theta3": 0.2}, 20_000)
    assert_same_law(gaps[:, 0], departures[1])
    assert_same_law(gaps[:, -2:].sum(1), departures[-1] - departures[-3])


def test_ricker_matches_numpy():
    rng, sizes = np.random.default_rng(0), [np.ones(20_000)]
    for shocks in rng.normal(size=(52, 20_000)):
        sizes.append(sizes[-1] * np.exp(3.8 - sizes[-1] + 0.3 * shocks))
    expected = rng.poisson(10 * np.array(sizes[-2:]))
    counts = runs(models.ricker(2), {"log_r": 3.8, "sigma": 0.3, "phi": 10.0}, 20_000).T
    assert_same_law(counts[0], expected[0])
    assert_same_law(counts[1] - counts[0], expected[1] - expected[0])


def test_stochastic_volatility_log_squares_hold_from_the_first_row():
    returns = runs(models.stochastic_volatility(4), {"mu": -1.0, "phi": 0.9, "sigma": 0.8}, 50_000)
    centred = np.log(returns**2 + 1e-30) - (-1 + special.digamma(0.5) + np.log(2))
    expected = 0.64 / 0.19 * 0.9 ** np.arange(4) + np.pi**2 / 2 * (np.arange(4) == 0)
    assert_means(centred, 0)
    assert_means(centred[:, :1] * centred, expected)


def test_decay_is_normal_around_its_curve():
    values = runs(models.decay(5), {"a": 2.0, "b": 1.5, "sigma": 0.1}, 10_000)
    residuals = values - 2 * np.exp(-1.5 * np.arange(5))
    assert stats.kstest(residuals.ravel(), stats.norm(0, 0.1).cdf).pvalue > oracles.FALSE_ALARM


@pytest.mark.parametrize(("beta", "gamma"), [(0.615, 0.192), (2.0, 0.02)])
def test_sir_matches_scipys_solver(beta, gamma):
    def change(state, time):
        infections = beta * state[0] * state[1] / 1e6
        return -infections, infections - gamma * state[1]

    infected = integrate.odeint(change, [1e6 - 1, 1], 17.0 * np.arange(10), rtol=1e-10)[:, 1]
    assert_means(runs(models.sir(), {"beta": beta, "gamma": gamma}, 20_000), infected / 1000)


def test_two_moons_is_a_half_ring():
    points = runs(models.two_moons(), {"theta1": -0.82, "theta2": -0.58}, 20_000)[:, 0]
    x, y = (points - [0.25 - 1.4 / np.sqrt(2), 0.24 / np.sqrt(2)]).T
    assert stats.kstest(np.hypot(x, y), stats.norm(0.1, 0.01).cdf).pvalue > oracles.FALSE_ALARM
    angles = stats.uniform(-np.pi / 2, np.pi)
    assert stats.kstest(np.arctan2(y, x), angles.cdf).pvalue > oracles.FALSE_ALARM


def test_private_normal_moments():
    mean = stats.norm(1, 1).expect(lambda x: np.clip(x, 0, 3))
    variance = stats.norm(1, 1).expect(lambda x: (np.clip(x, 0, 3) - mean) ** 2)
    released = runs(models.private_normal(), {"mu": 1.0, "sigma": 1.0}, 20_000)
    assert_means(released, [mean, variance])
    constant = runs(models.private_normal(), {"mu": -2.0, "sigma": 0.1}, 20_000)
    assert_means((constant / [0.03, 0.09]) ** 2, 1)
