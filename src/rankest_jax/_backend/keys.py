"""Random keys: the user's, of any kind, and those derived from it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.types import Array, Key

# Under `vmap` an `rbg` run depends on its batch, and `poisson` takes no generator but this one.
_GENERATOR = "threefry2x32"


def is_key(value: object) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def fixed_key() -> Key:
    """For work that must not depend on the user's key, nor on JAX's default generator."""
    return jax.random.key(0, impl=_GENERATOR)


def as_words(key: object) -> jax.Array | np.ndarray:
    """The two words of a Threefry key, from one typed or raw key of any generator."""
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        words = key
    elif not (isinstance(key, jax.Array) and is_key(key)):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0); got {key!r}.")
    elif key.ndim:
        raise ValueError(f"key must be one key, not {key.shape} keys. Use jax.vmap for several.")
    else:
        words = jax.random.key_data(key)
    if len(words) == 2:
        return words
    return jax.random.key_data(functools.reduce(jax.random.fold_in, words, fixed_key()))


def key_from_words(words: Array) -> Key:
    return jax.random.wrap_key_data(jnp.asarray(words), impl=_GENERATOR)


def as_key(key: object) -> Key:
    """One Threefry key."""
    return key_from_words(as_words(key))


def numbered_keys(key: Key, numbers: Array) -> Key:
    """An independent key for each of a vector of `numbers`."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
