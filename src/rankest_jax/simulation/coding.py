"""From the numbers that a search moves to the user's θ, and back.

A *vector* holds the free *entries* of θ. It leaves out those that equal bounds hold, and the last
weight of each simplex. An integer may lie between two values in it, and an angle beyond its circle.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.autodiff import refusing_derivative
from rankest_jax._backend.inputs import is_traced
from rankest_jax._backend.namespace import working_type
from rankest_jax._backend.types import Array
from rankest_jax.simulation.layout import Layout, Theta

# This close to an integer, every run takes it. So the end of an interval cannot be taken for the
# next integer, which a test of a mixture would accept almost all the way.
PLATEAU = 0.2
_TOLERANCE = 1e-4

_without_derivative = refusing_derivative(
    "An Integer parameter has no derivative. Differentiate in the other entries of theta alone, or "
    "hold it with Model.fix."
)


class Entry(NamedTuple):
    """How one number of θ is found."""

    is_integer: bool = False
    constant: float | None = None
    origin: float = 0
    period: float = 0
    """Not 0 for an angle, whose circle starts at `origin`."""
    others: int = 0
    """Not 0 for the last weight of a simplex, which so many entries before it determine."""

    @property
    def is_free(self) -> bool:
        return self.constant is None and not self.others


@dataclasses.dataclass(frozen=True)
class Coding:
    """Methods take arrays of NumPy or JAX, with a vector along the last axis."""

    layout: Layout
    entries: tuple[Entry, ...]

    @classmethod
    def plain(cls, layout: Layout) -> Coding:
        return cls(layout, (Entry(),) * sum(map(math.prod, layout.shapes)))

    @functools.cached_property
    def free(self) -> list[int]:
        """The place among the entries of each number of a vector."""
        return [place for place, entry in enumerate(self.entries) if entry.is_free]

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(np.array(self.layout.labels)[self.free].tolist())

    @functools.cached_property
    def integers(self) -> np.ndarray:
        return np.array([self.entries[place].is_integer for place in self.free])

    @functools.cached_property
    def circles(self) -> np.ndarray:
        """The origins, and the periods."""
        return np.transpose([self.entries[place][2:4] for place in self.free]).astype(float)

    @functools.cached_property
    def simplexes(self) -> list[slice]:
        """Where a vector holds all but the last weight of each."""
        ends = np.cumsum([entry.is_free for entry in self.entries]).tolist()
        return [slice(n - e.others, n) for n, e in zip(ends, self.entries, strict=True) if e.others]

    @property
    def example(self) -> Theta:
        """A θ at JAX's current precision, to trace functions with."""
        return self.theta(np.zeros(len(self.free), working_type()))

    def last_weights(self, vectors: Array) -> Array:
        rests = [1 - vectors[..., part].sum(-1, keepdims=True) for part in self.simplexes]
        return vectors.__array_namespace__().concatenate([vectors[..., :0], *rests], -1)

    def arranged(self, known: Array, filler: Any = None) -> Array:
        """A value for each entry, from those of the free ones and then of the last weights.

        Entries that are held get the `filler`, or else their own values.
        """
        if len(self.free) == len(self.entries):
            return known
        xp = known.__array_namespace__()
        held = [entry.constant for entry in self.entries if entry.constant is not None]
        rest = np.array(held if filler is None else [filler] * len(held), known.dtype)
        whole = xp.concatenate([known, xp.broadcast_to(rest, (*known.shape[:-1], len(held)))], -1)
        kinds = [2 * (entry.constant is not None) + bool(entry.others) for entry in self.entries]
        return whole[..., np.argsort(np.argsort(kinds, stable=True))]

    def all_entries(self, vectors: Array) -> Array:
        if self.simplexes:
            last = self.last_weights(vectors).clip(0)
            vectors = vectors.__array_namespace__().concatenate([vectors, last], -1)
        return self.arranged(vectors)

    def wrapped(self, vectors: Array) -> Array:
        """With each angle on its circle."""
        origins, periods = self.circles.astype(vectors.dtype)
        if not periods.any():
            return vectors
        return vectors - periods * ((vectors - origins) // (periods + (periods == 0)))

    def rounded(self, vectors: Array, shift: Array | float = 0.5) -> Array:
        """With each integer rounded down after that `shift`."""
        if not self.integers.any():
            return vectors
        xp = vectors.__array_namespace__()
        return xp.where(self.integers, xp.floor(vectors + shift), vectors).astype(vectors.dtype)

    def dithered(self, vectors: Array, numbers: Array) -> Array:
        """Between two integers, runs take either by their numbers, so their mean has a slope."""
        if not self.integers.any():
            return vectors
        turns = (numbers % 4096)[..., None] * 0.618034 + np.arange(len(self.free)) * 0.414214
        return self.rounded(vectors, PLATEAU + (1 - 2 * PLATEAU) * (turns % 1))

    def folded(self, points: np.ndarray) -> np.ndarray:
        """Points that are even over the box, moved to be even over each simplex."""
        xp = points.__array_namespace__()
        for part in self.simplexes:
            gaps = xp.diff(xp.sort(points[:, part]), prepend=0)
            points = xp.hstack([points[:, : part.start], gaps, points[:, part.stop :]])
        return points

    def relaxed(self, vectors: Array) -> Theta:
        """θ with its integers as real numbers, so that a function of them has a slope."""
        return self.layout.unflatten(self.all_entries(self.wrapped(vectors)))

    def theta(self, vectors: Array) -> Theta:
        """As the user's functions get it."""
        theta = self.relaxed(self.rounded(vectors))
        return theta | {n: theta[n].astype(int) for n in self._whole} if self._whole else theta

    def vector(self, theta: Theta, what: str = "theta") -> Array:
        """The inverse of `theta`. A traced θ that no vector gives is NaN, and any other refused."""
        if self._whole and is_traced(theta):
            theta = {n: _without_derivative(v) if n in self._whole else v for n, v in theta.items()}
        entries = self.layout.flatten(theta, what)
        if not (self._whole or len(self.free) < len(self.entries)):
            return self.wrapped(entries)
        vector = entries[np.array(self.free)]
        gaps = abs(self.all_entries(self.rounded(vector)) - entries)
        is_off = gaps > _TOLERANCE * (1 + abs(entries) / 100)
        if is_traced(entries):
            return self.wrapped(vector) * jnp.where(is_off.any(), jnp.nan, 1)
        for place in np.flatnonzero(is_off):
            entry, label = self.entries[place], self.layout.labels[place]
            rule = "the weights must sum to 1" if entry.others else "it must be a whole number"
            rule = rule if entry.constant is None else f"its bounds hold it at {entry.constant:g}"
            raise ValueError(f"{what} has {label} = {entries[place]:g}, but {rule}.")
        return self.wrapped(vector)

    @functools.cached_property
    def _whole(self) -> list[str]:
        """The names of the integers."""
        flags = self.layout.by_name(np.array([entry.is_integer for entry in self.entries]))
        return [name for name, own in flags.items() if own.any()]
