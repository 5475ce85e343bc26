"""Turning what users pass into arrays, keys and counts, or refusing it."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import qmc

MAX_HELD_VALUES = 10**8
"""The most numbers in the data, and in the summaries of all its simulations."""

# Rounding to the working precision may move a column by this share of its spread.
_TOLERATED_ROUNDING = 0.01


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_staged(inputs: Any) -> bool:
    """Whether work on `inputs` would be traced. Under `jit` it is, even if they are concrete."""
    return is_traced((inputs, jnp.add(0, 0)))


def as_floats(values: Any, name: str) -> Any:
    """`values` as one array of floats: at least 32 bits, and at most JAX's current precision."""
    if isinstance(values, list | tuple) and is_traced(values):
        values = jnp.asarray(values)
    if isinstance(values, jax.Array):
        return values if values.dtype == _float_type(values.dtype) else values.astype(float)
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        exact = np.asarray(values)
        if exact.dtype.kind == "O":
            exact = exact.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of real numbers: {error}") from error
    if exact.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {exact.dtype}. Convert it first.")
    with np.errstate(over="ignore"):
        rounded = exact.astype(_float_type(exact.dtype))
    if rounded.dtype != exact.dtype and exact.ndim and exact.size:
        _check_rounding(exact, rounded, name)
    return rounded


def _float_type(dtype: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(float) if dtype != np.float32 else dtype


def _check_rounding(exact: np.ndarray, rounded: np.ndarray, name: str) -> None:
    if not np.isfinite(exact).all():
        return
    exact = exact.astype(float)
    error, spread = np.abs(rounded - exact).mean(axis=0), exact.std(axis=0)
    varies = np.ptp(exact, axis=0) > 1e-15 * np.abs(exact).max(axis=0)
    if np.any(np.isinf(error) | (varies & (error > _TOLERATED_ROUNDING * spread))):
        raise ValueError(
            f"Casting {name} to {rounded.dtype} would erase its spread. Shift or rescale it, or "
            "switch on 64 bits with jax.config.update('jax_enable_x64', True)."
        )


def gathered(array: Any) -> Any:
    """`array`, brought together if it is spread over devices. Every simulation needs it whole."""
    is_spread = isinstance(array, jax.Array) and not is_traced(array) and len(array.devices()) > 1
    return jax.device_get(array) if is_spread else array


def as_arguments(args: Any) -> Any:
    """A pytree that JAX can carry. A Series becomes an array, and a DataFrame a dict of them."""

    def convert(path: Any, leaf: Any) -> Any:
        if hasattr(leaf, "columns"):
            return {name: convert((*path, f"[{name!r}]"), leaf[name]) for name in leaf.columns}
        array = leaf.to_numpy() if hasattr(leaf, "to_numpy") else leaf
        try:
            jax.typeof(array)
        except TypeError as error:
            raise TypeError(
                f"args{jax.tree_util.keystr(path)} must be numbers. Encode it, leave it out, or "
                "keep it in the simulator's closure."
            ) from error
        return gathered(array)

    return jax.tree.map_with_path(convert, args)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def as_key(key: Any) -> jax.Array:
    """One typed random key, from either of JAX's two kinds."""
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(jnp.asarray(key))
    if not (isinstance(key, jax.Array) and is_key(key)):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0); got {key!r}.")
    if key.ndim:
        raise ValueError(f"key must be one key, not {key.shape} keys. Use jax.vmap for several.")
    return key


def related_keys(keys: jax.Array, index: Any, attempt: Any = 0) -> jax.Array:
    """Independent keys for each `index` and each `attempt` below 16, with broadcasting.

    The generator is a cipher, so keys that differ in any bit are independent. `fold_in` would add a
    run of the cipher to compile wherever this is called.
    """
    words = jax.random.key_data(keys) ^ jnp.uint32(attempt)[..., None]
    first = jnp.arange(words.shape[-1]) == 0
    words ^= jnp.uint32(index)[..., None] * jnp.uint32(first) << 4
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys))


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


def all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def sobol_points(count: int, dimension: int) -> np.ndarray:
    """A fixed, evenly spread set of points inside the unit cube."""
    return qmc.Sobol(dimension, rng=0).random_base2((count - 1).bit_length())[:count]


def search_noise() -> np.random.Generator:
    """Fixed noise for the moves of a search. Like Sobol points it need only be irregular, and as a
    constant it costs no compiling."""
    return np.random.default_rng(0)
