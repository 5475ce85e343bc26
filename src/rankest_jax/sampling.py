"""Random keys that do not depend on θ, and batches of simulated data sets drawn from them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
lazy import chex
lazy import optax

from rankest_jax._arrays import all_finite
from rankest_jax._autodiff import derivative_of, frozen
from rankest_jax._blocking import ceil_div, even_split, rows_of
from rankest_jax._keys import numbered_keys
from rankest_jax._noise import Noise
from rankest_jax._sharding import device_count, on_each_device
from rankest_jax._types import Key, Numeric, Tree
from rankest_jax.model import Model
from rankest_jax.parameters import Theta

ATTEMPTS = 10
"""How often a run is tried before it is given up."""

# Users often make their data from the key that they pass in, or from a split of it.
# `split(key, n)[i]` equals `fold_in(key, i)`, and no real split reaches this index.
_SALT = 0xC0FFEE42


class Streams(NamedTuple):
    """Independent keys for each use of randomness."""

    slots: jax.Array
    pilot: jax.Array
    ties: jax.Array
    order: jax.Array
    optimizer: jax.Array

    @classmethod
    def of(cls, key: Key) -> Streams:
        return cls(*jax.random.split(jax.random.fold_in(key, _SALT), len(cls._fields)))

    def slot_keys(self, m: int) -> jax.Array:
        """For each slot, the keys of its alternative, its extra sample and its statistic.

        A larger m keeps the keys of a smaller one.
        """
        return jax.random.split(self.slots, (m, 3))


class Draws(NamedTuple):
    samples: jax.Array
    """Floats, one data set for each key. One that failed is all zeros."""
    succeeded: jax.Array
    failures: jax.Array
    """How many attempts failed."""


class _Attempts(NamedTuple):
    samples: jax.Array
    succeeded: jax.Array
    failures: jax.Array
    accepted: jax.Array
    """The key of each run that succeeded."""
    following: jax.Array
    """The keys of the next attempt."""
    made: Numeric
    going: Numeric


@jax.jit
def draw(model: Model, theta: Theta, keys: Key, kept: Noise | None = None) -> Draws:
    """A data set for each of `keys`, conditioned on success, as the observed one is.

    `kept` is their noise, which serves for the first attempt.
    """
    shape, keys = keys.shape, keys.ravel()
    kept = jax.tree.map(lambda part: jax.lax.collapse(part, 0, len(shape)), kept)

    def noise_of(own: jax.Array, is_first: Numeric) -> Noise | None:
        return kept and jax.lax.cond(is_first, lambda: kept, lambda: model.noise(own))

    def try_again(state: _Attempts) -> _Attempts:
        own = state.following
        noise = noise_of(own, state.made == 0)
        runs, granted = frozen(model).runs(own, frozen(theta), ~state.succeeded, noise)
        fresh = granted & ~state.succeeded & jax.vmap(all_finite)(runs)
        succeeded = state.succeeded | fresh
        going = _in_any_batch_member(granted & ~succeeded.all()) & (state.made + 1 < ATTEMPTS)
        return _Attempts(
            samples=jax.vmap(jnp.where)(fresh, runs, state.samples),
            succeeded=succeeded,
            failures=state.failures + ~succeeded,
            accepted=jnp.where(fresh, own, state.accepted),
            following=jax.vmap(jax.random.fold_in, (0, None))(own, _SALT),
            made=state.made + 1,
            going=going,
        )

    none = jnp.zeros(len(keys), int)
    blank = jnp.zeros_like(model.output.sample, shape=(len(keys), *model.output.sample.shape))
    start = _Attempts(blank, none > 0, none, keys, keys, 0, True)
    ended = frozen(jax.lax.while_loop(lambda state: state.going, try_again, start))
    samples, succeeded, failures = ended[:3]
    chex.assert_shape(samples, (len(keys), *model.output.sample.shape))

    # The loop has no reverse-mode derivative, so that comes from the accepted runs made anew. A
    # failed one borrows another's, since its own NaN would survive being multiplied by zero.
    source = jnp.where(succeeded, jnp.arange(len(keys)), succeeded.argmax())
    accepted = ended.accepted[source]
    noise = noise_of(accepted, ~failures.any())
    samples += derivative_of(model.simulate_each(accepted, theta, noise))
    samples = samples.reshape(shape + samples.shape[1:])
    return Draws(samples, succeeded.reshape(shape), failures.reshape(shape))


@jax.custom_batching.custom_vmap
def _in_any_batch_member(flag: jax.Array) -> jax.Array:
    """`flag`, or under `vmap` one flag for the whole batch.

    That keeps the attempt counter, and so the random numbers, shared by a batch of θ.
    """
    return flag


@_in_any_batch_member.def_vmap
def _any_over_batch(size: int, mapped: Tree, flags: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_batch_member(flags.any()), False


class Pilot(NamedTuple):
    """Simulations that are independent of all m slots, for a reference variable to tune on.

    Run i has the same key at every θ. Methods take θ as a flat vector.
    """

    model: Model
    key: Key
    sample: jax.ShapeDtypeStruct
    """The shape and type of one data set."""
    batch_size: int
    """The most runs to hold at one time."""
    smooth: Numeric = False
    """Whether the simulator's derivative is its slope. It may be traced."""
    continuous: bool = False
    mesh: Mesh | None = None
    noise: Noise | None = None
    """That of all the runs that will be asked for, if it is kept."""

    def keys(self, count: int) -> jax.Array:
        return numbered_keys(self.key, np.arange(count))

    def branch(self) -> Pilot:
        """A pilot whose runs are independent of this one's."""
        return self._replace(key=jax.random.fold_in(self.key, _SALT), noise=None)

    def whole_batches(self, runs: int) -> int:
        """`runs`, rounded up so that all loops over runs can share kernels of one shape."""
        unit = runs_per_unit(self.sample.size)
        return max(ceil_div(runs, unit), 1) * unit

    def summarise(self, summary: Any, vector: jax.Array, indices: jax.Array) -> tuple[Tree, Tree]:
        """`summary` of each of these runs, and whether it is usable. If not, it is zero.

        An index of −1 only fills up a batch.
        """
        own = jnp.maximum(indices, 0)
        keys, noise = numbered_keys(self.key, own), rows_of(self.noise, own)
        runs, succeeded, _ = draw(self.model, self.model.safe_theta(vector)[0], keys, noise)
        values = jax.vmap(summary)(runs)
        usable = succeeded & jax.vmap(all_finite)(values) & (indices >= 0)
        return jax.vmap(jnp.where, (0, 0, None))(usable, values, 0), usable

    def summaries(self, summary: Any, vector: jax.Array, runs: int) -> tuple[Tree, Tree]:
        """`summarise` for the first `runs` runs, batch by batch."""
        on_batch = jax.checkpoint(lambda indices: self.summarise(summary, vector, indices))
        found = on_each_device(partial(jax.lax.map, on_batch), self._batches(runs), self.mesh)
        return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 3)[:runs], found)

    def total(self, function: Callable[[jax.Array], Tree], runs: int) -> Tree:
        """The sum of `function` over the batches of indices of the first `runs` runs."""
        function = jax.checkpoint(jax.jit(function))

        def add_up(batches: jax.Array) -> Tree:
            zero = optax.tree.zeros_like(jax.eval_shape(function, batches[0]))
            return jax.lax.scan(
                lambda total, batch: (optax.tree.add(total, function(batch)), None), zero, batches
            )[0]

        totals = on_each_device(add_up, self._batches(runs), self.mesh)
        return jax.tree.map(lambda part: part.sum(0), totals)

    def _batches(self, runs: int) -> np.ndarray:
        """The runs' indices, by device, batch and place."""
        devices = device_count(self.mesh)
        pieces, size = even_split(ceil_div(runs, devices), self.batch_size)
        indices = np.arange(devices * pieces * size, dtype="int32").reshape(devices, pieces, size)
        return np.where(indices < runs, indices, -1)


def runs_per_unit(size: int) -> int:
    """Counts of pilot runs are multiples of this. It shapes results, so no device may change it."""
    return 100 if size <= 640 else 25
