"""Named, bounded θ to and from a flat vector, and that vector to and from the unit cube."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import is_traced

Theta = dict[str, Any]

# A positive range that spans this factor or more is searched in logarithms.
_LOG_RATIO = 100


@dataclasses.dataclass(frozen=True)
class Layout:
    """The parameters' names and shapes, in the user's order, which `jit` would lose from a dict."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each entry of the flat vector, such as `mu` or `beta[2]`."""
        return tuple(
            f"{name}{list(index)}" if shape else name
            for name, shape in zip(self.names, self.shapes, strict=True)
            for index in np.ndindex(shape)
        )

    def flatten(self, theta: Any, what: str = "theta") -> Any:
        if not isinstance(theta, Mapping):
            raise TypeError(
                f"{what} must be a dict with the keys {list(self.names)}; got {theta!r}."
            )
        check_names(theta, self.names, what)
        xp = jnp if is_traced(dict(theta)) else np
        parts = [xp.asarray(theta[name], float) for name in self.names]
        for name, part, shape in zip(self.names, parts, self.shapes, strict=True):
            if part.shape != shape:
                raise ValueError(
                    f"{what}[{name!r}] has shape {part.shape}, but its bounds have shape {shape}. "
                    "Use jax.vmap for several values."
                )
        return xp.concatenate([part.ravel() for part in parts])

    def unflatten(self, vector: Any) -> Theta:
        """Split the last axis among the names; other axes stay in front."""
        theta, start = {}, 0
        for name, shape in zip(self.names, self.shapes, strict=True):
            stop = start + math.prod(shape)
            theta[name] = vector[..., start:stop].reshape(vector.shape[:-1] + shape)
            start = stop
        return theta


def check_names(given: Mapping[str, Any], expected: tuple[str, ...], what: str) -> None:
    unknown = [name for name in given if name not in expected]
    missing = [name for name in expected if name not in given]
    if unknown or missing:
        faults = [f"has the unknown {unknown}"] * bool(unknown) + [f"lacks {missing}"] * bool(
            missing
        )
        raise ValueError(f"{what} {' and '.join(faults)}. The parameters are {list(expected)}.")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Box:
    """Flat bounds. Searches run in the unit cube, where the parameters' units play no part."""

    low: Any
    high: Any
    layout: Layout = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, bounds: Any) -> "Box":
        if not (isinstance(bounds, Mapping) and bounds and all(isinstance(k, str) for k in bounds)):
            raise TypeError(f"bounds must be a dict like {{'mu': (-10, 10)}}; got {bounds!r}.")
        xp = jnp if is_traced(dict(bounds)) else np
        lows, highs = {}, {}
        for name, pair in bounds.items():
            try:
                lows[name], highs[name] = xp.broadcast_arrays(*(xp.asarray(v, float) for v in pair))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"The bounds of {name!r} must be a pair (low, high) of numbers, or of arrays "
                    f"of one shape; got {pair!r}."
                ) from error
        layout = Layout(tuple(bounds), tuple(low.shape for low in lows.values()))
        box = cls(layout.flatten(lows), layout.flatten(highs), layout)
        if xp is np:
            box._check()
        return box

    def _check(self) -> None:
        for label, low, high in zip(self.layout.labels, self.low, self.high, strict=True):
            if not (math.isfinite(low) and math.isfinite(high) and low < high):
                raise ValueError(
                    f"The bounds of {label!r} must be finite, with low < high; got ({low}, {high})."
                )

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    def holds(self, vector: Any) -> Any:
        """Whether each entry is within its bounds, at the precision that JAX will work in."""
        working = jax.dtypes.canonicalize_dtype(float)
        low, high, vector = (part.astype(working) for part in (self.low, self.high, vector))
        return (low <= vector) & (vector <= high)

    def to_unit(self, vector: jax.Array) -> jax.Array:
        low, high = self._warp(self.low), self._warp(self.high)
        return jnp.clip((self._warp(vector) - low) / (high - low), 0, 1)

    def from_unit(self, point: jax.Array) -> jax.Array:
        low, high = self._warp(self.low), self._warp(self.high)
        warped, logarithmic = low * (1 - point) + high * point, self._logarithmic
        vector = jnp.where(logarithmic, jnp.exp(jnp.where(logarithmic, warped, 0)), warped)
        # Rounding must not carry θ past a bound, nor may undoing it cost the slope there.
        ends = jax.lax.stop_gradient(jnp.asarray([self.low, self.high], vector.dtype))
        inner = jnp.nextafter(ends, ends[::-1])
        rounded = jax.lax.stop_gradient(vector)
        return jnp.clip(rounded, *inner) + (vector - rounded)

    def stretch(self, vector: jax.Array) -> jax.Array:
        """How fast each entry of θ changes with its coordinate in the unit cube."""
        width = self._warp(self.high) - self._warp(self.low)
        return jnp.where(self._logarithmic, vector, 1) * width

    @property
    def _logarithmic(self) -> Any:
        return (self.low > 0) & (self.high >= _LOG_RATIO * (1 - 1e-6) * self.low)

    def _warp(self, vector: Any) -> jax.Array:
        logarithmic = self._logarithmic
        return jnp.where(logarithmic, jnp.log(jnp.where(logarithmic, vector, 1)), vector)
