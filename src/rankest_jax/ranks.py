"""From m numbers to the rank, p-value and smoothed rank of the first among them all.

Throughout, `values[0]` belongs to the observed data and the rest to the alternatives. A value that
is not finite counts as +∞. `valid` is false at alternatives to leave out.
"""

import math
import numbers
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._arrays import as_floats
from rankest_jax._keys import as_key
from rankest_jax._types import ArrayLike, Key

__all__ = ["highest_accepted", "pvalue", "rank", "smoothed_rank", "tau_linear", "tau_quadratic"]

type Tau = Callable[[jax.Array, jax.Array], jax.Array]


def rank(key: Key, values: ArrayLike, *, valid: ArrayLike = None) -> jax.Array:
    """1 + the number of alternatives below `values[0]`, with ties in an order drawn from `key`.

    If the values are exchangeable it is uniform on 1..m. Where some are left out, the rank among
    the rest is stretched to 1..m and rounded down, so `rank <= q` keeps a probability of at least
    q/m. If no alternative is valid it is m.

    >>> print(rank(jax.random.key(0), [2.5, 1.0, 3.0, 2.0]))
    3
    """
    values, valid = _clean(values, valid)
    below, slots, m = _count_below(key, values, valid), valid.sum(), len(values)
    stretched = below + (below * (m - slots).astype(float) // slots).astype(int)
    return jnp.where(slots > 1, 1 + stretched, m)


def pvalue(key: Key, values: ArrayLike, *, valid: ArrayLike = None) -> jax.Array:
    """(m − rank + 1)/m, among the valid slots. It is 0 if no alternative is valid."""
    values, valid = _clean(values, valid)
    slots = valid.sum()
    return jnp.where(slots > 1, (slots - _count_below(key, values, valid)) / slots, 0)


def highest_accepted(level: float, m: int) -> int:
    """q = ⌈level · m⌉: the region `rank <= q` has coverage q/m.

    >>> highest_accepted(0.55, 100)
    55
    """
    if not isinstance(level, numbers.Real):
        raise TypeError(f"level must be a Python number (static under jit); got {level!r}.")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    # Without the slack, 0.55 · 100 = 55.00000000000001 would round up to 56.
    share = float(level) * (1 - 1e-7)
    q = math.ceil(share * m)
    if q >= m:
        raise ValueError(
            f"At level {level}, m = {m} would accept every θ. "
            f"Use m >= {math.ceil(1 / (1 - share))}, or a lower level."
        )
    return q


def accepted_among(highest: int, valid: jax.Array) -> jax.Array:
    """The highest place among the valid slots that `rank` stretches to at most `highest`."""
    return jnp.ceil(highest * (valid.sum() / len(valid)) * (1 - 1e-6)).astype(int)


def tau_linear(z: jax.Array, y: jax.Array) -> jax.Array:
    """z/y − 1, the default for the smoothed rank above the largest alternative y."""
    return z / y - 1


def tau_quadratic(z: jax.Array, y: jax.Array) -> jax.Array:
    """z²/y² − 1."""
    return (z / y) ** 2 - 1


def smoothed_rank(
    values: ArrayLike, *, tau: Tau | None = None, signed: bool = False, valid: ArrayLike = None
) -> jax.Array:
    """The relative rank of z = `values[0]`, made continuous (Novák and Csáji).

    With the alternatives sorted into Y₁ ≤ … ≤ Yₘ₋₁, m times the result is z/Y₁ below Y₁;
    k + (z − Yₖ)/(Yₖ₊₁ − Yₖ) from Yₖ to Yₖ₊₁; and m − 1 + τ(z, Yₘ₋₁) from Yₘ₋₁ up. It is +∞ if z is,
    or if no alternative is valid.

    Args:
        values: The m reference variables.
        tau: Zero at z = y, rising in z and falling in y. The default is `tau_linear`.
        signed: Whether values may be negative. If so, each becomes (u + √(u² + 4))/2 first, where
            u is the value over the alternatives' interquartile range.
        valid: False at alternatives to leave out.

    >>> print(smoothed_rank([2.5, 1.0, 3.0, 2.0]))
    0.625
    """
    values, valid = _clean(values, valid)
    place = locate(values, signed, valid)
    return interpolate(values[place.slots], place, tau)


class Place(NamedTuple):
    """Where the observed value lies among the sorted alternatives."""

    slots: jax.Array
    """The only slots that the smoothed rank depends on: 0, its lower and its upper neighbour, and
    for signed values the two quartiles."""
    at_or_below: jax.Array
    alternatives: jax.Array


def locate(values: jax.Array, signed: bool, valid: jax.Array) -> Place:
    values, valid = _clean(values, valid)
    others = jnp.where(valid, values, jnp.inf)[1:]
    lower = valid[1:] & (others <= values[0])
    # The two neighbours are all that is needed of the sorted order, and a CPU sorts slowly.
    chosen = [
        jnp.where(lower, others, -jnp.inf).argmax(),
        jnp.where(lower, jnp.inf, others).argmin(),
    ]
    if signed:
        order, last = jnp.argsort(others), jnp.maximum(jnp.isfinite(others).sum() - 1, 0)
        chosen += [order[last // 4], order[last - last // 4]]
    upper_is_finite = (~lower & jnp.isfinite(others)).any()
    slots = jnp.array([0, *(1 + index for index in chosen)])
    # With no finite value above, slot 0 stands in for the upper neighbour.
    return Place(slots.at[2].multiply(upper_is_finite), lower.sum(), valid[1:].sum())


def interpolate(values: jax.Array, place: Place, tau: Tau | None) -> jax.Array:
    """The smoothed rank, from the values at `place.slots`."""
    defined = jnp.isfinite(values[0]) & (place.alternatives > 0)
    values = jnp.where(jnp.isfinite(values), values, 0)
    if len(values) > 3:
        # This is (u + √(u² + 4))/2, without its cancellation at negative u.
        values = jnp.exp(jnp.arcsinh(values / _magnitude(values[4] - values[3]) / 2))
    z, lower, upper = values[:3]
    k, bounded = place.at_or_below, place.slots[2] > 0
    on_top, inside = k == place.alternatives, bounded & (k > 0)

    # Branches that are not taken get harmless inputs, or their NaN would reach the gradient. The
    # end branches keep rising in z even if a statistic is negative without saying so.
    first = jnp.where(bounded & (k == 0), upper, 1)
    bottom = jnp.where(first > 0, z / _magnitude(first), 1 + (z - first) / _magnitude(first))
    middle = k + jnp.where(inside, z - lower, 0) / jnp.where(inside, upper - lower, 1)
    last = _magnitude(jnp.where(on_top, lower, 1))
    top = k + (tau or tau_linear)(last + jnp.where(on_top, z - lower, 0), last)

    scaled = jnp.where(on_top, top, jnp.where(bounded & (k == 0), bottom, middle))
    scaled = jnp.clip(scaled, max=jnp.finfo(scaled.dtype).max)
    return jnp.where(defined, scaled / (place.alternatives + 1), jnp.inf)


def _magnitude(value: jax.Array) -> jax.Array:
    return jnp.where(value == 0, 1, jnp.abs(value))


def _count_below(key: Key, values: jax.Array, valid: jax.Array) -> jax.Array:
    # Independent priorities order the slots as a uniform random permutation does.
    priority = jax.random.bits(as_key(key), values.shape, jnp.uint32)
    below = (values < values[0]) | ((values == values[0]) & (priority < priority[0]))
    return (below & valid).sum()


def _clean(values: ArrayLike, valid: ArrayLike) -> tuple[jax.Array, jax.Array]:
    values = as_floats(values, "values")
    valid = jnp.ones(values.shape, bool) if valid is None else jnp.asarray(valid, bool)
    if values.ndim != 1 or len(values) < 2 or valid.shape != values.shape:
        raise ValueError(
            "values must be a vector of two or more numbers, the observed one first, and valid "
            f"must match it; got shapes {values.shape} and {valid.shape}."
        )
    return jnp.where(jnp.isfinite(values), values, jnp.inf), valid.at[0].set(True)
