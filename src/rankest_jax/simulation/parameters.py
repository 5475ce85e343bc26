"""Named, bounded θ, to and from a flat vector."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.inputs import is_traced
from rankest_jax._backend.namespace import working_type
from rankest_jax._backend.types import Array, Numeric, Tree, stored_as

type Theta = Tree
"""A dict by name, or for a model without bounds any pytree."""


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
        return self.unflatten(np.zeros(size, working_type()))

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

    def blame(self, vector: np.ndarray) -> str:
        """A note for an exception that the simulator raised."""
        theta = {name: value.tolist() for name, value in self.by_name(vector).items()}
        return f"The simulator was called with theta = {theta}."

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
    """Flat bounds."""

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

    def holds(self, vector: Array) -> Array:
        """Whether each entry is within its bounds, at the precision that JAX will work in."""
        low, high, vector = (part.astype(working_type()) for part in (self.low, self.high, vector))
        return (low <= vector) & (vector <= high) & (abs(vector) < np.inf)
