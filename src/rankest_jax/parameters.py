"""Named, bounded θ to and from a flat vector, and that vector to and from the unit cube."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import is_traced
from rankest_jax._types import Array, Numeric, Tree, stored_as

type Theta = Tree
"""A dict by name, or for a model without bounds any pytree."""

# A positive range that spans this factor or more is searched in logarithms.
_LOG_RATIO = 100
# With one infinite bound, the distance from the other is searched in logarithms, between 1/`_FAR`
# and `_FAR`. With two, asinh θ is searched. No start may shape this, as the rank depends on it.
_FAR = 1e12
# In those logarithms, how far to each side counts as near.
_NEAR = 3


@stored_as("rankest_jax")
@dataclasses.dataclass(frozen=True)
class Layout:
    """The parameters' names and shapes, in the user's order, which `jit` would lose from a dict."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    tree: Tree = None
    """The structure of θ, if that is not a dict of these names."""

    @classmethod
    def like(cls, theta: Theta) -> Layout:
        """For any pytree, whose leaves are named by their paths."""
        leaves, tree = jax.tree.flatten_with_path(theta)
        names = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
        shapes = tuple(np.shape(leaf) for _, leaf in leaves)
        return cls(tuple(name or "theta" for name in names), shapes, tree)

    def __eq__(self, other: object) -> bool:
        # JAX raises on comparing a tree's structure with None.
        return (
            isinstance(other, Layout)
            and (self.tree is None) == (other.tree is None)
            and vars(self) == vars(other)
        )

    @property
    def example(self) -> Theta:
        """A θ of zeros at JAX's current precision, to trace functions with."""
        size = sum(map(math.prod, self.shapes))
        return self.unflatten(np.zeros(size, jax.dtypes.canonicalize_dtype(float)))

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each entry of the flat vector, such as `mu` or `beta[2]`."""
        return tuple(
            f"{name}{list(index)}" if shape else name
            for name, shape in zip(self.names, self.shapes, strict=True)
            for index in np.ndindex(shape)
        )

    def flatten(self, theta: Theta, what: str = "theta") -> Tree:
        if self.tree is not None:
            theta = dict(zip(self.names, self.tree.flatten_up_to(theta), strict=True))
        if not isinstance(theta, Mapping):
            raise TypeError(
                f"{what} must be a dict with the keys {list(self.names)}; got {theta!r}."
            )
        check_names(theta, self.names, what)
        xp = jnp if is_traced(dict(theta)) else np
        if any(np.iscomplexobj(xp.asarray(value)) for value in theta.values()):
            raise TypeError(f"{what} must be real. Name each part of a complex number.")
        parts = [xp.asarray(theta[name], float) for name in self.names]
        for name, part, shape in zip(self.names, parts, self.shapes, strict=True):
            if part.shape != shape:
                raise ValueError(
                    f"{what}[{name!r}] has shape {part.shape}, but its bounds have shape {shape}. "
                    "Use jax.vmap for several values."
                )
        return xp.concatenate([part.ravel() for part in parts])

    def unflatten(self, vector: Array) -> Theta:
        theta = self.by_name(vector)
        return theta if self.tree is None else self.tree.unflatten(theta.values())

    def by_name(self, vector: Array) -> dict[str, Any]:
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

    low: Numeric
    high: Numeric
    layout: Layout = jax.tree.static()
    is_finite: bool = jax.tree.static(default=True)
    """Bounds that are traced count as finite."""

    @classmethod
    def unbounded(cls, layout: Layout) -> Box:
        high = np.full(sum(map(math.prod, layout.shapes)), np.inf)
        return cls(-high, high, layout, is_finite=False)

    @classmethod
    def of(cls, bounds: Any) -> Box:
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
        if xp is jnp:
            return box
        box._check()
        return dataclasses.replace(box, is_finite=not box.unbounded_labels)

    def _check(self) -> None:
        for label, low, high in zip(self.layout.labels, self.low, self.high, strict=True):
            if not low < high:
                raise ValueError(
                    f"The bounds of {label!r} must be numbers with low < high; got ({low}, {high})."
                )

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    @property
    def unbounded_labels(self) -> list[str]:
        return np.array(self.layout.labels)[np.isinf(self.high - self.low)].tolist()

    def holds(self, vector: Array) -> Tree:
        """Whether each entry is within its bounds, at the precision that JAX will work in."""
        working = jax.dtypes.canonicalize_dtype(float)
        low, high, vector = (part.astype(working) for part in (self.low, self.high, vector))
        return (low <= vector) & (vector <= high) & (abs(vector) < np.inf)

    def to_unit(self, vector: jax.Array) -> jax.Array:
        low, high = self._warped_ends
        return jnp.clip((self._warp(vector) - low) / (high - low), 0, 1)

    def from_unit(self, point: jax.Array) -> jax.Array:
        low, high = self._warped_ends
        vector = self._unwarp(low * (1 - point) + high * point)
        # Rounding must not carry θ past a bound, nor may undoing it cost the slope there.
        ends = jax.lax.stop_gradient(jnp.asarray([self.low, self.high], vector.dtype))
        inner = jnp.nextafter(ends, ends[::-1])
        rounded = jax.lax.stop_gradient(vector)
        return jnp.clip(rounded, *inner) + (vector - rounded)

    def stretch(self, vector: jax.Array) -> jax.Array:
        """How fast each entry of θ changes with its coordinate in the unit cube."""
        low, high = self._warped_ends
        rate = jnp.where(self._logarithmic, vector, 1)
        if not self.is_finite:
            rate = self._by_kind(
                rate, vector - self._anchor, self._anchor - vector, jnp.hypot(1, vector)
            )
        return rate * (high - low)

    def near(self, centre: Numeric, points: jax.Array) -> jax.Array:
        """`points` of the unit cube, drawn in around `centre` along each infinite range."""
        if self.is_finite:
            return points
        close = jnp.clip(centre + (points - 0.5) * _NEAR / math.log(_FAR), 0, 1)
        return self._by_kind(points, close, close, close)

    @property
    def _logarithmic(self) -> Tree:
        wide = self.high >= _LOG_RATIO * (1 - 1e-6) * self.low
        return (self.low > 0) & wide & (self.high < np.inf)

    @property
    def _anchor(self) -> jax.Array:
        return self._by_kind(0, self.low, self.high, 0)

    def _by_kind(self, finite: Numeric, above: Numeric, below: Numeric, line: Numeric) -> jax.Array:
        """For each entry, the value for its range: finite, open above or below, or all reals."""
        upward, downward = jnp.isinf(self.high), jnp.isinf(self.low)
        return jnp.where(
            upward, jnp.where(downward, line, above), jnp.where(downward, below, finite)
        )

    @property
    def _warped_ends(self) -> tuple[jax.Array, jax.Array]:
        low, high, far = self._log(self.low), self._log(self.high), math.log(_FAR)
        if self.is_finite:
            return low, high
        return self._by_kind(low, -far, -far, -far), self._by_kind(high, far, far, far)

    def _log(self, vector: Array) -> jax.Array:
        logarithmic = self._logarithmic
        return jnp.where(logarithmic, jnp.log(jnp.where(logarithmic, vector, 1)), vector)

    def _warp(self, vector: Array) -> jax.Array:
        if self.is_finite:
            return self._log(vector)
        distance = jnp.log(jnp.abs(vector - self._anchor) + 1e-3 / _FAR)
        return self._by_kind(self._log(vector), distance, -distance, jnp.arcsinh(vector))

    def _unwarp(self, warped: jax.Array) -> jax.Array:
        logarithmic = self._logarithmic
        vector = jnp.where(logarithmic, jnp.exp(jnp.where(logarithmic, warped, 0)), warped)
        if self.is_finite:
            return vector
        warped = self._by_kind(0, warped, warped, warped)
        above, below = self._anchor + jnp.exp(warped), self._anchor - jnp.exp(-warped)
        return self._by_kind(vector, above, below, jnp.sinh(warped))
