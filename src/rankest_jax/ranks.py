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

from rankest_jax._backend.inputs import as_floats
from rankest_jax._backend.keys import as_key
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, ArrayLike, Key, Numeric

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
    return rank_among(*_clean(values, valid), jax.random.uniform(as_key(key)))


def pvalue(key: Key, values: ArrayLike, *, valid: ArrayLike = None) -> jax.Array:
    """(m − rank + 1)/m, among the valid slots. It is 0 if no alternative is valid."""
    return pvalue_among(*_clean(values, valid), jax.random.uniform(as_key(key)))


def highest_accepted(level: float, m: int) -> int:
    """q = ⌈level · m⌉: the region `rank <= q` has coverage q/m.

    >>> highest_accepted(0.55, 100)
    55
    """
    # Without the slack, 0.55 · 100 = 55.00000000000001 would round up to 56.
    share = check_level(level) * (1 - 1e-7)
    q = math.ceil(share * m)
    if q >= m:
        raise ValueError(
            f"At level {level}, m = {m} would accept every θ. "
            f"Use m >= {math.ceil(1 / (1 - share))}, or a lower level."
        )
    return q


def check_level(level: float) -> float:
    if not isinstance(level, numbers.Real):
        raise TypeError(f"level must be a Python number (static under jit); got {level!r}.")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    return float(level)


def rank_among(values: Array, valid: Array, chance: Numeric) -> Array:
    """`rank` along the last axis, for values with no NaN. `chance` is uniform on (0, 1)."""
    below, slots, m = _count_below(values, valid, chance), valid.sum(-1), values.shape[-1]
    stretched = below + (below * (m - slots).astype(float) // slots).astype(int)
    return xp.where(slots > 1, 1 + stretched, m)


def pvalue_among(values: Array, valid: Array, chance: Numeric) -> Array:
    slots = valid.sum(-1)
    return xp.where(slots > 1, (slots - _count_below(values, valid, chance)) / slots, 0)


def threshold_among(values: Array, valid: Array, max_rank: int) -> Array:
    """The alternative that the observed value must not exceed, for a rank of at most `max_rank`."""
    m = values.shape[-1]
    place = xp.ceil(max_rank * (valid.sum(-1) / m) * (1 - 1e-6)).astype(int)
    others = xp.sort(xp.where(valid & (xp.arange(m) > 0), values, xp.inf), axis=-1)
    return _at(others, place - 1)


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
    return smoothed_among(*_clean(values, valid), signed, tau)


class Place(NamedTuple):
    """Where the observed value lies among the sorted alternatives."""

    slots: jax.Array
    """The only slots that the smoothed rank depends on: 0, its lower and its upper neighbour, and
    for signed values the two quartiles."""
    at_or_below: jax.Array
    alternatives: jax.Array


def place_of(values: Array, signed: bool, valid: Array) -> Place:
    """Along the last axis, for values with no NaN."""
    others, observed = xp.where(valid, values, xp.inf)[..., 1:], values[..., :1]
    lower = valid[..., 1:] & (others <= observed)
    # The two neighbours are all that is needed of the sorted order, and XLA sorts slowly on a CPU.
    below = 1 + xp.where(lower, others, -xp.inf).argmax(-1)
    above = 1 + xp.where(lower, xp.inf, others).argmin(-1)
    # With no finite value above, slot 0 stands in for the upper neighbour.
    slots = [0 * below, below, above * (~lower & xp.isfinite(others)).any(-1)]
    if signed:
        order, last = xp.argsort(others, axis=-1), xp.maximum(xp.isfinite(others).sum(-1) - 1, 0)
        slots += [1 + _at(order, last // 4), 1 + _at(order, last - last // 4)]
    return Place(xp.stack(slots, -1), lower.sum(-1), valid[..., 1:].sum(-1))


def interpolate(values: Array, place: Place, tau: Tau | None) -> Array:
    """The smoothed rank, from the values at `place.slots`."""
    values = xp.moveaxis(values, -1, 0)
    defined = xp.isfinite(values[0]) & (place.alternatives > 0)
    values = xp.where(xp.isfinite(values), values, 0)
    if len(values) > 3:
        # This is (u + √(u² + 4))/2, without its cancellation at negative u.
        values = xp.exp(xp.arcsinh(values / _magnitude(values[4] - values[3]) / 2))
    z, lower, upper = values[:3]
    k, bounded = place.at_or_below, place.slots[..., 2] > 0
    on_top, inside = k == place.alternatives, bounded & (k > 0)

    # Branches that are not taken get harmless inputs, or their NaN would reach the gradient. The
    # end branches keep rising in z even if a statistic is negative without saying so.
    first = xp.where(bounded & (k == 0), upper, 1)
    bottom = xp.where(first > 0, z / _magnitude(first), 1 + (z - first) / _magnitude(first))
    middle = k + xp.where(inside, z - lower, 0) / xp.where(inside, upper - lower, 1)
    last = _magnitude(xp.where(on_top, lower, 1))
    top = k + (tau or tau_linear)(last + xp.where(on_top, z - lower, 0), last)

    scaled = xp.where(on_top, top, xp.where(bounded & (k == 0), bottom, middle))
    scaled = xp.minimum(scaled, xp.finfo(scaled.dtype).max)
    return xp.where(defined, scaled / (place.alternatives + 1), xp.inf)


def smoothed_among(values: Array, valid: Array, signed: bool, tau: Tau | None) -> Array:
    place = place_of(values, signed, valid)
    return interpolate(xp.take_along_axis(values, place.slots, -1), place, tau)


def _at(values: Array, places: Array) -> Array:
    return xp.take_along_axis(values, places[..., None], -1)[..., 0]


def _magnitude(value: Array) -> Array:
    return xp.where(value == 0, 1, abs(value))


def _count_below(values: Array, valid: Array, chance: Numeric) -> Array:
    # The observed value takes a uniform place among those that equal it, itself included.
    observed = values[..., :1]
    tied = ((values == observed) & valid).sum(-1)
    return ((values < observed) & valid).sum(-1) + xp.minimum((chance * tied).astype(int), tied - 1)


def _clean(values: ArrayLike, valid: ArrayLike) -> tuple[jax.Array, jax.Array]:
    values = as_floats(values, "values")
    valid = jnp.ones(values.shape, bool) if valid is None else jnp.asarray(valid, bool)
    if values.ndim != 1 or len(values) < 2 or valid.shape != values.shape:
        raise ValueError(
            "values must be a vector of two or more numbers, the observed one first, and valid "
            f"must match it; got shapes {values.shape} and {valid.shape}."
        )
    return jnp.where(jnp.isfinite(values), values, jnp.inf), valid.at[0].set(True)
