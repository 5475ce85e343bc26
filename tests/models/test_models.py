import jax
import numpy as np
import oracles
import pytest
from scipy import stats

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
