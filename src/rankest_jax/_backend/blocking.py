"""How much work goes into one step of a loop, and the loop that hands it out."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import chex

from rankest_jax._backend.types import Tree


class Blocking(NamedTuple):
    """Sizes of the pieces that work is cut into. They change speed and memory, never results."""

    tile_rows: int
    """The largest side of a square tile of a Gram matrix."""
    kernel_values: int
    """Kernel values computed in one step."""
    batch_values: int
    """Numbers that the simulator makes in one step."""
    batch_runs: int
    """The most runs in such a step. A smaller request is padded to it."""
    feature_runs: int
    """The same for a step of the features, all of whose runs share one θ."""
    call_values: int
    """Numbers in one call of compiled code from the host, which makes several steps."""
    call_batches: int
    """The most steps in such a call."""
    held_values: int
    """Simulated numbers held at one time."""
    traced_runs: int
    """Runs at one θ that traced code makes at one time. It skips a block that is not wanted."""
    traced_members: int
    """Values of θ, or whole analyses, that traced code takes at one time."""
    is_serial: bool
    """Whether a call makes its steps in turn, while each core takes calls of its own. If not, it
    makes them all at once."""


# A CPU step must stay near its cache yet be worth sharing among threads. An accelerator step must
# be long enough to hide its launch.
CPU = Blocking(
    tile_rows=256,
    kernel_values=2**21,
    batch_values=2**14,
    batch_runs=20,
    feature_runs=20,
    call_values=2**17,
    call_batches=32,
    held_values=2**21,
    traced_runs=100,
    traced_members=1,
    is_serial=True,
)
ACCELERATOR = Blocking(
    tile_rows=1024,
    kernel_values=2**26,
    batch_values=2**20,
    batch_runs=64,
    feature_runs=40,
    call_values=2**20,
    call_batches=32,
    held_values=2**25,
    traced_runs=1000,
    traced_members=256,
    is_serial=False,
)


def for_device() -> Blocking:
    device = jax.config.jax_default_device or jax.default_backend()
    return CPU if getattr(device, "platform", device) == "cpu" else ACCELERATOR


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def even_split(count: int, limit: int) -> tuple[int, int]:
    """The fewest equal pieces of at most `limit` (and at least 1) that hold `count`: how many
    there are, and their size."""
    pieces = ceil_div(count, max(limit, 1))
    return pieces, ceil_div(count, pieces)


def cut(rows: jax.Array, pieces: int, size: int) -> jax.Array:
    """Reshape axis 0 to (pieces, size), filling up with copies of the last row."""
    filler = jnp.broadcast_to(rows[-1:], (pieces * size - len(rows), *rows.shape[1:]))
    return jnp.concatenate([rows, filler]).reshape(pieces, size, *rows.shape[1:])


def map_batches(function: Callable[[Tree], Tree], inputs: Tree, limit: int) -> Tree:
    """Apply a batched `function` along axis 0 of a pytree, at most `limit` entries at a time.

    The last batch overlaps the one before it, where `lax.map(batch_size=...)` would compile the
    function a second time for the remainder.
    """
    count = len(jax.tree.leaves(inputs)[0])
    chex.assert_tree_shape_prefix(inputs, (count,))
    pieces, size = even_split(count, limit)
    if pieces == 1:
        return function(inputs)

    def on_batch(start: jax.Array) -> Tree:
        return function(
            jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), inputs)
        )

    def join(batches: jax.Array) -> jax.Array:
        whole = batches[:-1].reshape((pieces - 1) * size, *batches.shape[2:])
        return jnp.concatenate([whole, batches[-1, pieces * size - count :]])

    starts = jnp.minimum(size * jnp.arange(pieces), count - size)
    return jax.tree.map(join, jax.lax.map(on_batch, starts))


def map_each(function: Callable[[Tree], Tree], inputs: Tree, limit: int) -> Tree:
    """Like `jax.vmap(function)(inputs)`, at most `limit` entries at a time."""
    if limit <= 1:
        return jax.lax.map(function, inputs)
    return map_batches(jax.vmap(function), inputs, limit)
