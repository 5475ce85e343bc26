"""Independent draws from textbook distributions."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._arrays import as_count
from rankest_jax.model import Model
from rankest_jax.parameters import Theta, check_names

Bounds = Mapping[str, Any]


def exponential(n: int = 50, *, bounds: Bounds | None = None) -> Model:
    """n exponential draws with `rate` in (0.05, 20).

    Here and in the other models, `bounds` replaces the bounds that it names.
    """
    return _model(_exponential, n, {"rate": (0.05, 20)}, bounds)


def normal(n: int = 50, *, bounds: Bounds | None = None) -> Model:
    """n normal draws with mean `mu` in (−10, 10) and standard deviation `sigma` in (0.1, 10)."""
    return _model(_normal, n, {"mu": (-10, 10), "sigma": (0.1, 10)}, bounds)


def gev(n: int = 65, *, bounds: Bounds | None = None) -> Model:
    """n generalised extreme value draws, μ + σ((−log U)^(−ξ) − 1)/ξ, continuous at ξ = 0.

    The default bounds suit `port_pirie`: `mu` in (3, 5), `sigma` in (0.01, 1) and `xi` in
    (−0.5, 0.5). SciPy's `genextreme` has c = −ξ.
    """
    return _model(_gev, n, {"mu": (3, 5), "sigma": (0.01, 1), "xi": (-0.5, 0.5)}, bounds)


def _exponential(key: jax.Array, theta: Theta, n: int) -> jax.Array:
    return jax.random.exponential(key, (n,)) / theta["rate"]


def _normal(key: jax.Array, theta: Theta, n: int) -> jax.Array:
    return theta["mu"] + theta["sigma"] * jax.random.normal(key, (n,))


def _gev(key: jax.Array, theta: Theta, n: int) -> jax.Array:
    gumbel = jax.random.gumbel(key, (n,))
    return theta["mu"] + theta["sigma"] * gumbel * _exprel(theta["xi"] * gumbel)


def _exprel(x: jax.Array) -> jax.Array:
    """(eˣ − 1)/x, with the right value and slope near 0."""
    small = jnp.abs(x) < jnp.finfo(x.dtype).eps ** 0.25
    away = jnp.where(small, 1, x)
    return jnp.where(small, 1 + x / 2 + x**2 / 6 + x**3 / 24, jnp.expm1(away) / away)


@dataclasses.dataclass(frozen=True)
class _Simulator:
    """Unlike a closure it compares by value, so a model that is built again compiles nothing."""

    draw: Callable[[jax.Array, Theta, int], jax.Array]
    n: int

    def __call__(self, key: jax.Array, theta: Theta) -> jax.Array:
        return self.draw(key, theta, self.n)

    def __repr__(self) -> str:
        return f"{self.draw.__name__.lstrip('_')}({self.n})"


def _model(
    draw: Callable[..., jax.Array], n: int, defaults: Bounds, bounds: Bounds | None
) -> Model:
    bounds = {**defaults, **(bounds or {})}
    check_names(bounds, tuple(defaults), "bounds")
    return Model(_Simulator(draw, as_count(n, "n")), bounds, rows="iid")
