"""MMD² as a weighted sum over one triangle of the pooled Gram matrix, a few tiles at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend import blocking
from rankest_jax._backend.types import Tree

# Matrix products are fastest on sides that are a multiple of this.
_LANES = 16
# Fetching a row of a tile costs about as much as this many kernel values.
_ROW_COST = 32


class Tiling(NamedTuple):
    """How the rows of x, then those of y, are cut up, and how many pairs of tiles a step takes."""

    rows: tuple[int, int]
    tiles: tuple[int, int]
    size: int
    steps: int
    pairs_per_step: int

    @classmethod
    def of(cls, x_rows: int, y_rows: int, cost: int = 1) -> Tiling:
        """`cost` is how many numbers are held for each kernel value."""
        sizes, longer = blocking.for_device(), max(x_rows, y_rows)
        budget = max(sizes.kernel_values // cost, _LANES**2)
        largest = min(sizes.tile_rows, math.isqrt(budget))

        def with_size(size: int) -> Tiling:
            tiles = blocking.ceil_div(x_rows, size), blocking.ceil_div(y_rows, size)
            pairs = sum(tiles) * (sum(tiles) + 1) // 2
            steps = blocking.even_split(pairs, budget // size**2)
            return cls((x_rows, y_rows), tiles, size, *steps)

        # Large tiles waste work on padding and on the diagonal, and small ones on fetching.
        sides = [*range(_LANES, largest + 1, _LANES), min(longer, largest)]
        return min(
            map(with_size, sides),
            key=lambda tiling: (
                tiling.steps * tiling.values_per_step * (1 + _ROW_COST / tiling.size)
            ),
        )

    @property
    def values_per_step(self) -> int:
        return self.pairs_per_step * self.size**2


class Tiles(NamedTuple):
    """A batch of pooled samples."""

    tiling: Tiling
    rows: jax.Array
    """(batch, tiles, size, columns)"""
    mask: jax.Array
    """(batch, tiles, size): 0 on padding, else 1."""

    @classmethod
    def of(cls, x: jax.Array, y: jax.Array, cost: int = 1) -> Tiles:
        tiling = Tiling.of(x.shape[1], y.shape[1], cost)
        rows, masks = [], []
        for part, count in zip((x, y), tiling.tiles, strict=True):
            rows.append(jax.vmap(blocking.cut, (0, None, None))(part, count, tiling.size))
            masks.append(jnp.arange(count * tiling.size).reshape(count, -1) < part.shape[1])
        pooled = jnp.concatenate(rows, axis=1)
        mask = jnp.vstack(masks).astype(x.dtype)
        return cls(tiling, pooled, jnp.broadcast_to(mask, pooled.shape[:3]))


class Form(NamedTuple):
    """One way to evaluate a kernel on tiles. Operands are pytrees that lead with (batch, tiles)."""

    left: Any
    right: Any
    row_sums: Callable[[Any, Any], jax.Array]
    """For each row of one left tile, the sum of the kernel over the real rows of one right tile."""


def gram_mmd2(tiles: Tiles, form: Form, surplus: tuple[float, float]) -> jax.Array:
    """The biased MMD², plus `surplus` times the mean of the kernel within x and within y."""
    tiling, (batch, count, _), dtype = tiles.tiling, tiles.mask.shape, tiles.rows.dtype
    signed_means = np.array([1, -1]) / tiling.rows
    weights = jnp.asarray(np.outer(signed_means, signed_means) * (1 + np.diag(surplus)), dtype)
    mask = tiles.mask[0]

    def take(operand: Tree, chosen: jax.Array) -> Tree:
        # One batch axis: with two, XLA's fused CPU kernels take twice as long.
        flat = (count * jnp.arange(batch)[:, None] + chosen).ravel()
        return jax.tree.map(
            lambda leaf: jax.lax.collapse(leaf, 0, 2).at[flat].get(mode="promise_in_bounds"),
            operand,
        )

    @jax.checkpoint
    def add_step(carry: Tree, step: jax.Array) -> tuple[Any, None]:
        total, level = carry
        # Walking the diagonals cyclically meets each unordered pair of tiles once.
        pairs = step * tiling.pairs_per_step + jnp.arange(tiling.pairs_per_step)
        shift, first = jax.lax.div(pairs, count), jax.lax.rem(pairs, count)
        second = jax.lax.rem(first + shift, count)
        copies = jnp.where(shift == 0, 1, 2) * (pairs < count * (count + 1) // 2)
        weight = copies * weights[*((tile >= tiling.tiles[0]) * 1 for tile in (first, second))]

        sums = jax.vmap(form.row_sums)(take(form.left, first), take(form.right, second))
        sums, terms = sums.reshape(batch, len(pairs), -1), mask.sum(1)[second, None]
        # MMD² is a small difference of large means. Taking a typical kernel value off each entry
        # keeps the running total small, and so precise.
        level = jnp.where(step == 0, jax.lax.stop_gradient(sums[:, 0].mean(1) / terms[0]), level)
        excess = ((sums - level[:, None, None] * terms) * mask[first]).sum(2)
        return (total + (weight * excess).sum(1), level), None

    zeros = jnp.zeros(batch, dtype)
    (total, level), _ = jax.lax.scan(add_step, (zeros, zeros), jnp.arange(tiling.steps))
    return total + level * sum(surplus)
