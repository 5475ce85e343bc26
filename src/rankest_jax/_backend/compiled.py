"""Compiled functions that the host drives, each at one padded size, and their lifetime."""

import collections
import functools
import os
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.blocking import for_device
from rankest_jax._backend.namespace import in_jax, is_on_host
from rankest_jax._backend.types import Array, Tree

# A model is often built anew for each call, so the code of a few outlives them.
_RECENT = 4
# Where a CPU has wider vectors than XLA prefers, they draw random numbers a third faster.
_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


class Compiled:
    """Owns jitted functions. JAX frees their code once the owner is gone."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, Callable[..., Any]] = {}
        self._warm: set[Callable[..., Any]] = set()

    def jit(self, function: Callable[..., Any], *settings: Hashable) -> Callable[..., Any]:
        """`function` under `jit`, with its first arguments fixed."""
        if (key := (function, *settings)) not in self._functions:
            self._functions[key] = jax.jit(in_jax()(functools.partial(function, *settings)))
        return self._functions[key]

    def map(
        self,
        function: Callable[..., Tree],
        settings: tuple[Hashable, ...],
        shared: Tree,
        inputs: Tree,
        capacity: int,
    ) -> Tree:
        """`function(*settings, shared, entry)` for each entry along axis 0 of `inputs`.

        On the host each call is padded to `capacity` entries, so any number of them runs the same
        compiled code. A CPU skips the padding.
        """
        if not is_on_host():
            return _all_entries(function, settings, shared, inputs)
        count, call = len(jax.tree.leaves(inputs)[0]), self._looped(function, settings)
        is_64_bit, device = jax.config.read("jax_enable_x64"), jax.config.jax_default_device

        def piece(start: int) -> Tree:
            size = min(count - start, capacity)
            padded = jax.tree.map(functools.partial(_padded, start, capacity), inputs)
            return jax.tree.map(
                functools.partial(_first, size), call(shared, padded, np.int32(size))
            )

        def in_thread(start: int) -> Tree:
            with jax.enable_x64(is_64_bit), jax.default_device(device):
                return piece(start)

        starts = range(0, count, capacity)
        # The first call compiles, which threads should not all do. Devices take calls in one order.
        is_shared = len(starts) > 1 and call in self._warm and for_device().is_serial
        is_shared &= not any(isinstance(setting, jax.sharding.Mesh) for setting in settings)
        parts = list(_threads().map(in_thread, starts) if is_shared else map(piece, starts))
        self._warm.add(call)
        return parts[0] if len(parts) == 1 else jax.tree.map(lambda *p: np.concatenate(p), *parts)

    def _looped(
        self, function: Callable[..., Tree], settings: tuple[Hashable, ...]
    ) -> Callable[..., Tree]:
        entries = _first_entries if for_device().is_serial else _all_entries
        if (key := (entries, function, settings)) not in self._functions:
            looped = in_jax()(functools.partial(entries, function, settings))
            self._functions[key] = jax.jit(looped, compiler_options=_OPTIONS)
        return self._functions[key]


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.process_cpu_count())


def _padded(start: int, capacity: int, array: Array) -> np.ndarray:
    part = array[start : start + capacity]
    padded = np.empty((capacity, *part.shape[1:]), jax.dtypes.canonicalize_dtype(part.dtype))
    padded[: len(part)], padded[len(part) :] = part, part[-1]
    return padded


def _first(size: int, array: jax.Array) -> np.ndarray:
    return np.asarray(array)[:size]


def _all_entries(
    function: Callable[..., Tree], settings: Tree, shared: Tree, inputs: Tree, *_: jax.Array
) -> Tree:
    return jax.vmap(functools.partial(function, *settings, shared))(inputs)


def _first_entries(
    function: Callable[..., Tree], settings: Tree, shared: Tree, inputs: Tree, count: jax.Array
) -> Tree:
    @jax.jit
    def entry(index: jax.Array) -> Tree:
        pick = functools.partial(jax.lax.dynamic_index_in_dim, index=index, keepdims=False)
        return function(*settings, shared, jax.tree.map(pick, inputs))

    def store(index: jax.Array, results: Tree) -> Tree:
        put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, results, entry(index))

    capacity = len(jax.tree.leaves(inputs)[0])
    blank = jax.tree.map(
        lambda kind: jnp.zeros((capacity, *kind.shape), kind.dtype), jax.eval_shape(entry, count)
    )
    return jax.lax.fori_loop(jnp.int32(0), count, store, blank)


SHARED = Compiled()
"""For code that holds nothing of the user's, and so serves all models."""

_owners: weakref.WeakValueDictionary[Hashable, Compiled] = weakref.WeakValueDictionary()
_recent: collections.deque[Compiled] = collections.deque(maxlen=_RECENT)


def compiled_for(program: Hashable) -> Compiled:
    """One owner for all equal programs, for as long as anything holds it."""
    owner = _owners.setdefault(program, Compiled())
    if owner not in _recent:
        _recent.append(owner)
    return owner
