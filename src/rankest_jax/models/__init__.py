"""Ready simulators, and one real data set."""

from rankest_jax.models._curves import decay, sir
from rankest_jax.models._data import port_pirie
from rankest_jax.models._distributions import (
    alpha_stable,
    bivariate_normal,
    exponential,
    g_and_k,
    gev,
    normal,
    poisson,
)
from rankest_jax.models._handfuls import private_normal, two_moons
from rankest_jax.models._series import ma2, mg1_queue, ricker, stochastic_volatility

__all__ = [
    "alpha_stable",
    "bivariate_normal",
    "decay",
    "exponential",
    "g_and_k",
    "gev",
    "ma2",
    "mg1_queue",
    "normal",
    "poisson",
    "port_pirie",
    "private_normal",
    "ricker",
    "sir",
    "stochastic_volatility",
    "two_moons",
]
