"""Independent draws from one distribution."""

import jax
import jax.numpy as jnp

from rankest_jax._backend.types import Key
from rankest_jax.models._simulator import Bounds, exprel, ready_model
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model


def exponential(n: int = 50, *, bounds: Bounds | None = None) -> Model:
    """n exponential draws with `rate` in (0.05, 20).

    Here and in the other models, `bounds` replaces the bounds that it names.
    """
    return ready_model(_exponential, n, {"rate": (0.05, 20)}, bounds)


def normal(n: int = 50, *, bounds: Bounds | None = None) -> Model:
    """n normal draws with mean `mu` in (−10, 10) and standard deviation `sigma` in (0.1, 10)."""
    return ready_model(_normal, n, {"mu": (-10, 10), "sigma": (0.1, 10)}, bounds)


def poisson(n: int = 100, *, bounds: Bounds | None = None) -> Model:
    """n Poisson counts with `rate` in (0.01, 100)."""
    return ready_model(_poisson, n, {"rate": (0.01, 100)}, bounds)


def bivariate_normal(n: int = 200, *, bounds: Bounds | None = None) -> Model:
    """n rows of two normal columns.

    The means `mu1` and `mu2` are in (−10, 10), the deviations `sigma1` and `sigma2` in (0.1, 10),
    and the correlation `rho` in (−0.99, 0.99).
    """
    mean, deviation = (-10, 10), (0.1, 10)
    box = {"mu1": mean, "mu2": mean, "sigma1": deviation, "sigma2": deviation, "rho": (-0.99, 0.99)}
    return ready_model(_bivariate_normal, n, box, bounds)


def gev(n: int = 65, *, bounds: Bounds | None = None) -> Model:
    """n generalised extreme value draws, μ + σ((−log U)^(−ξ) − 1)/ξ, continuous at ξ = 0.

    The default bounds suit `port_pirie`: `mu` in (3, 5), `sigma` in (0.01, 1) and `xi` in
    (−0.5, 0.5). SciPy's `genextreme` has c = −ξ.
    """
    return ready_model(_gev, n, {"mu": (3, 5), "sigma": (0.01, 1), "xi": (-0.5, 0.5)}, bounds)


def g_and_k(n: int = 1000, *, bounds: Bounds | None = None) -> Model:
    """n draws of A + B(1 + 0.8 tanh(gz/2)) z (1 + z²)ᵏ for normal z.

    `A`, `B`, `g` and `k` are each in (0, 10).
    """
    return ready_model(_g_and_k, n, dict.fromkeys("ABgk", (0, 10)), bounds)


def alpha_stable(n: int = 1000, *, bounds: Bounds | None = None) -> Model:
    """n stable draws in the S0 form, continuous at α = 1 (Chambers, Mallows and Stuck).

    `alpha` is in (0.6, 2), the skewness `beta` in (−1, 1), the scale `gamma` in (0.1, 10) and the
    location `delta` in (−10, 10).
    """
    box = {"alpha": (0.6, 2), "beta": (-1, 1), "gamma": (0.1, 10), "delta": (-10, 10)}
    return ready_model(_alpha_stable, n, box, bounds)


def _exponential(key: Key, theta: Theta, n: int) -> jax.Array:
    return jax.random.exponential(key, (n,)) / theta["rate"]


def _normal(key: Key, theta: Theta, n: int) -> jax.Array:
    return theta["mu"] + theta["sigma"] * jax.random.normal(key, (n,))


def _poisson(key: Key, theta: Theta, n: int) -> jax.Array:
    return jax.random.poisson(key, theta["rate"], (n,))


def _bivariate_normal(key: Key, theta: Theta, n: int) -> jax.Array:
    first, other = jax.random.normal(key, (2, n))
    second = theta["rho"] * first + jnp.sqrt(1 - theta["rho"] ** 2) * other
    return jnp.column_stack(
        [theta["mu1"] + theta["sigma1"] * first, theta["mu2"] + theta["sigma2"] * second]
    )


def _gev(key: Key, theta: Theta, n: int) -> jax.Array:
    gumbel = jax.random.gumbel(key, (n,))
    return theta["mu"] + theta["sigma"] * gumbel * exprel(theta["xi"] * gumbel)


def _g_and_k(key: Key, theta: Theta, n: int) -> jax.Array:
    z = jax.random.normal(key, (n,))
    skew, tails = 1 + 0.8 * jnp.tanh(theta["g"] * z / 2), jnp.exp(theta["k"] * jnp.log(1 + z**2))
    return theta["A"] + theta["B"] * skew * z * tails


def _alpha_stable(key: Key, theta: Theta, n: int) -> jax.Array:
    """With ε = 1 − α and b = β tan(πα/2), the S0 draw is

        (sin αV + b cos αV) / cos V · exp(εL) − b,  L = log((cos εV + b sin εV) / (W cos V)) / α.

    b has a pole at α = 1, so everything is written in bε, which has none.
    """
    edge = jnp.finfo(float).eps
    first, second = jax.random.uniform(key, (2, n), minval=edge, maxval=1 - edge)
    angle, wait = jnp.pi * (first - 0.5), -jnp.log(second)
    gap = 1 - theta["alpha"]
    b_gap = theta["beta"] * jnp.cos(jnp.pi * gap / 2) / (jnp.pi / 2 * jnp.sinc(gap / 2))

    # Two tangents give every sine and cosine that is needed, and those are slow.
    tangent, half = jnp.tan(angle), jnp.tan(gap * angle / 2)
    small = jnp.abs(gap) < 1e-3
    series = angle / 2 * (1 + (gap * angle) ** 2 / 12)
    half_over_gap = jnp.where(small, series, half / jnp.where(small, 1, gap))
    cosine, sine = (1 - half**2) / (1 + half**2), 2 * half / (1 + half**2)
    b_sine = 2 * b_gap * half_over_gap / (1 + half**2)

    ratio = jnp.clip(cosine + b_sine, min=edge**2) * jnp.sqrt(1 + tangent**2) / wait
    exponent = jnp.log(ratio) / theta["alpha"]
    growth = exponent * exprel(gap * exponent)
    core = tangent * cosine - sine + b_sine * (tangent - half)
    return theta["delta"] + theta["gamma"] * (core * (1 + gap * growth) + b_gap * growth)
