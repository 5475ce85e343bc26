"""Named θ, to and from a flat array of its entries."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.inputs import library_for
from rankest_jax._backend.types import Array, Tree, stored_as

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
            given = "a result. Give its .theta" if hasattr(theta, "theta") else repr(theta)
            raise TypeError(f"{what} must be a dict with the keys {list(self.names)}; got {given}.")
        check_names(theta, self.names, what)
        xp = library_for(dict(theta))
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
