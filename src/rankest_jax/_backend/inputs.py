"""Turning what users pass into arrays and counts, or refusing it."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.frames import as_numbers
from rankest_jax._backend.types import Array, ArrayLike, Tree

MAX_HELD_VALUES = 10**8
"""The most numbers in the data, and in the summaries of all its simulations."""

# Rounding to the working precision may move a column by this share of its spread.
_TOLERATED_ROUNDING = 0.01
_WIDER_NUMBERS = (
    "Shift or rescale it, or switch on 64 bits with jax.config.update('jax_enable_x64', True)."
)


def is_traced(tree: Tree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def library_for(inputs: Tree) -> Any:
    """NumPy unless an input is traced, since JAX would compile each step on a concrete one."""
    return jnp if is_traced(inputs) else np


def is_staged(inputs: Tree) -> bool:
    """Whether work on `inputs` would be traced. Under `jit` it is, even if they are concrete."""
    return is_traced((inputs, jnp.add(0, 0)))


def as_array(values: ArrayLike, name: str) -> Array:
    """`values` as one array of numbers: in JAX if they are there already, or else in NumPy."""
    if isinstance(values, list | tuple) and is_traced(values):
        return jnp.asarray(values)
    return values if isinstance(values, jax.Array) else as_numbers(values, name)


def as_floats(values: ArrayLike, name: str) -> Tree:
    """`values` as one array of floats: at least 32 bits, and at most JAX's current precision."""
    array = as_array(values, name)
    if np.iscomplexobj(array):
        raise TypeError(f"{name} must be real, not complex. Take its parts, or its absolute value.")
    if array.dtype == (dtype := float_type(array.dtype)):
        return array
    if isinstance(array, np.ndarray):
        _check_rounding(array, dtype, name)
    return array.astype(dtype)


def as_real_parts(values: Array, name: str) -> Array:
    """Floats, with the real and the imaginary part of each value along a new last axis."""
    xp = values.__array_namespace__()
    values = xp.atleast_1d(values)
    return xp.stack([as_floats(values.real, name), as_floats(values.imag, name)], axis=-1)


def as_sample(values: ArrayLike, name: str) -> Tree:
    """Like `as_floats`, but a complex value counts as its two parts."""
    array = as_array(values, name)
    return as_real_parts(array, name) if np.iscomplexobj(array) else as_floats(array, name)


def float_type(dtype: np.dtype) -> np.dtype:
    return dtype if dtype == np.float32 else jax.dtypes.canonicalize_dtype(float)


def check_precision(array: np.ndarray, name: str) -> None:
    """Refuse an array that JAX, in giving it its own type, would wrap or round beyond use."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return
    if dtype.kind not in "iu":
        as_sample(array, name)
    elif (array.astype(dtype) != array).any():
        raise ValueError(f"{name} has integers beyond the range of {dtype}. {_WIDER_NUMBERS}")


def _check_rounding(exact: np.ndarray, dtype: np.dtype, name: str) -> None:
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    is_lost = bool((np.isinf(rounded) & np.isfinite(exact)).any())
    if exact.size > 1 and not is_lost:
        # Axis 0 counts rows, but in wide data the longest axis does. Two values are often close by
        # chance, so a shorter axis needs three.
        longest = int(np.argmax(exact.shape))
        axes = {longest, 0 if len(exact) > 2 else longest}
        is_lost = any(_erases_spread(exact.astype(float), rounded, axis) for axis in axes)
    if is_lost:
        raise ValueError(f"Casting {name} to {dtype} would erase its spread. {_WIDER_NUMBERS}")


def _erases_spread(exact: np.ndarray, rounded: np.ndarray, axis: int) -> bool:
    if not (finite := np.isfinite(exact)).all():
        exact, rounded = np.ma.array(exact, mask=~finite), np.ma.array(rounded, mask=~finite)
    error, spread = abs(rounded - exact).mean(axis), exact.std(axis)
    # A column may be constant but for the rounding of float64.
    varies = exact.max(axis) - exact.min(axis) > 1e-14 * abs(exact).max(axis)
    return bool(np.ma.filled(varies & (error > _TOLERATED_ROUNDING * spread), False).any())


def on_one_device(array: Array) -> Tree:
    """`array`, brought together if it is spread over devices. Every simulation needs it whole."""
    is_spread = isinstance(array, jax.Array) and not is_traced(array) and len(array.devices()) > 1
    return jax.device_get(array) if is_spread else array


def as_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer (static under jit); got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
    return int(value)


def check_size(shape: tuple[int, ...], limit: int, what: str, cure: str) -> None:
    if math.prod(shape) > limit:
        raise ValueError(
            f"{what} would hold {math.prod(shape):,} numbers; the limit is {limit:,}. {cure}"
        )


def as_columns(sample: jax.Array) -> jax.Array:
    """A data set as a matrix: axis 0 counts rows, and the other axes make up a row."""
    sample = jnp.atleast_1d(sample)
    return sample.reshape(len(sample), -1)


def all_finite(tree: Tree) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
