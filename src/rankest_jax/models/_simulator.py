"""What the ready models share."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._backend.inputs import as_count
from rankest_jax._backend.types import Key
from rankest_jax.simulation.layout import Theta, check_names
from rankest_jax.simulation.model import Model

type Bounds = Mapping[str, Any]
type Draw = Callable[[jax.Array, Theta, int], jax.Array]


@dataclasses.dataclass(frozen=True)
class _Simulator:
    """Unlike a closure it pickles, and has a name to show."""

    draw: Draw
    n: int

    def __call__(self, key: Key, theta: Theta) -> jax.Array:
        return self.draw(key, theta, self.n)

    def __repr__(self) -> str:
        return f"{self.draw.__name__.lstrip('_')}({self.n})"


def ready_model(
    draw: Draw,
    n: int,
    defaults: Bounds,
    bounds: Bounds | None,
    constraint: Callable[[Theta], Any] | None = None,
) -> Model:
    bounds = {**defaults, **(bounds or {})}
    check_names(bounds, tuple(defaults), "bounds")
    return Model(_Simulator(draw, as_count(n, "n")), bounds, constraint=constraint)


def exprel(x: jax.Array) -> jax.Array:
    """(eˣ − 1)/x, with the right value and slope near 0."""
    small = jnp.abs(x) < jnp.finfo(x.dtype).eps ** 0.25
    away = jnp.where(small, 1, x)
    return jnp.where(small, 1 + x / 2 + x**2 / 6 + x**3 / 24, jnp.expm1(away) / away)
