"""`xp`, the array library in force: NumPy inside `on_host`, and otherwise JAX.

XLA takes some 25 ms to compile each small step that NumPy runs in microseconds. So an eager call
does its algebra and control flow on the host, in float64, and a traced one records the same source.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.types import Array, Tree

_library: contextvars.ContextVar[ModuleType] = contextvars.ContextVar("library", default=jnp)


class _Namespace:
    def __getattribute__(self, name: str) -> Any:
        return getattr(_library.get(), name)


xp: Any = _Namespace()


def is_on_host() -> bool:
    return _library.get() is np


@contextlib.contextmanager
def _using(library: ModuleType) -> Iterator[None]:
    token = _library.set(library)
    try:
        yield
    finally:
        _library.reset(token)


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    # Like JAX, the source computes both sides of a `where`, and so meets harmless NaN.
    with _using(np), np.errstate(all="ignore"):
        yield


@contextlib.contextmanager
def in_jax() -> Iterator[None]:
    # At its default precision a GPU keeps about three digits of a matrix product.
    with _using(jnp), jax.default_matmul_precision("highest"):
        yield


def working_type() -> np.dtype:
    """The floats that JAX computes with now."""
    return jax.dtypes.canonicalize_dtype(float)


def select(mask: Array, chosen: Tree, other: Tree) -> Tree:
    """`where` over two trees, with `mask` matching the leading axes of their leaves."""

    def pick(first: Array, second: Array) -> Array:
        trailing = max(getattr(first, "ndim", 0), getattr(second, "ndim", 0)) - mask.ndim
        return xp.where(mask.reshape(mask.shape + (1,) * trailing), first, second)

    return jax.tree.map(pick, chosen, other) if isinstance(chosen, tuple) else pick(chosen, other)


def rows_of(tree: Tree, indices: Any) -> Tree:
    return jax.tree.map(lambda part: xp.asarray(part)[indices], tree)


def finite_members(*arrays: Array) -> Array:
    """For each place along axis 0, whether all that the arrays hold there is finite."""
    return xp.stack([xp.isfinite(a).reshape(len(a), -1).all(1) for a in arrays]).all(0)


def masked_mean(values: Array, mask: Array, axis: int) -> Array:
    """The mean along `axis` where `mask`, which matches the leading axes, is true; or else 0."""
    weights = mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
    if is_on_host() and mask.all():
        return values.sum(axis) / values.shape[axis]
    count = xp.maximum(weights.sum(axis), 1).astype(values.dtype)
    return xp.where(weights, values, 0).sum(axis) / count
