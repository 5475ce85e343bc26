"""The Gaussian MMD² of one or two columns, in time linear in their length.

With distances in bandwidths, exp(−(x − y)²/2) = √(2/π) ∫ exp(−(x − t)²) exp(−(y − t)²) dt in each
column. So MMD² is the integral of the squared difference of two kernel density estimates, and for
so smooth an integrand the trapezoid rule is exact to rounding. Nodes come in blocks, and only where
there is data, so that outliers and heavy tails cost little.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._backend.algebra import matmul
from rankest_jax._backend.types import Tree

BLOCK_NODES = 32
# By the number of columns: on a CPU, a cell of nodes costs as much as this many rows of a Gram
# matrix's triangle. A cell is one block in each column.
_ROWS_PER_CELL = {1: 64, 2: 256}


class Nodes(NamedTuple):
    """Block i starts `offsets[i]` bandwidths after the data value `anchors[i]`."""

    anchors: jax.Array
    offsets: jax.Array
    blocks: jax.Array
    complete: jax.Array
    """Whether the blocks reach all the data."""


def cell_limit(points: int, columns: int) -> int:
    """The most cells worth trying: with more, the Gram matrix is the cheaper way."""
    if columns not in _ROWS_PER_CELL:
        return 0
    return round(points / _ROWS_PER_CELL[columns])


def _spacing_and_margin(dtype: Any) -> tuple[float, float]:
    """The rule errs by 2 exp(−π²/(2 spacing²)), and the cut tails by exp(−2 margin²)."""
    return (0.34375, 4.25) if dtype == jnp.float64 else (0.5, 3.0)


def place_nodes(x: jax.Array, y: jax.Array, widths: jax.Array) -> tuple[Nodes, jax.Array]:
    """Nodes for each column of each pair in a batch, and whether they are few enough to use."""
    points = jnp.concatenate([x, y], axis=1)
    limit = cell_limit(*points.shape[1:])
    walk = functools.partial(_walk, limit=limit)
    nodes = jax.vmap(jax.vmap(walk))(*jax.lax.stop_gradient((points.mT, widths)))
    return nodes, nodes.complete.all() & (nodes.blocks.max(0).prod() <= limit)


def _walk(points: jax.Array, width: jax.Array, limit: int) -> Nodes:
    """Walk up through the points, laying blocks end to end and jumping over gaps."""
    spacing, margin = _spacing_and_margin(points.dtype)

    def lay_block(state: Tree) -> Tree:
        nodes, anchor, offset = state
        end = offset + BLOCK_NODES * spacing
        following = jnp.where((points - anchor) / width > end - margin, points, jnp.inf).min()
        gap = (following - anchor) / width - margin > end
        nodes = Nodes(
            nodes.anchors.at[nodes.blocks].set(anchor),
            nodes.offsets.at[nodes.blocks].set(offset),
            nodes.blocks + 1,
            following == jnp.inf,
        )
        return nodes, jnp.where(gap, following, anchor), jnp.where(gap, -margin, end)

    def unfinished(state: Tree) -> jax.Array:
        return ~state[0].complete & (state[0].blocks < limit)

    # A block that is never laid lies below all the data and adds nothing.
    lowest = points.min()
    unused = jnp.full(limit, -4 * BLOCK_NODES * spacing, points.dtype)
    empty = Nodes(jnp.full(limit, lowest), unused, jnp.array(0), jnp.array(False))
    return jax.lax.while_loop(
        unfinished, lay_block, (empty, lowest, jnp.full_like(lowest, -margin))
    )[0]


def quadrature_mmd2(
    nodes: Nodes, x: jax.Array, y: jax.Array, widths: jax.Array, surplus: tuple[float, float]
) -> jax.Array:
    """What `gram_mmd2` gives, for a batch."""
    spacing, _ = _spacing_and_margin(x.dtype)
    steps = spacing * jnp.arange(BLOCK_NODES, dtype=x.dtype)
    blocks, (_, columns, limit) = nodes.blocks.max(0), nodes.anchors.shape

    def bumps(sample: jax.Array, column: int, block: jax.Array) -> jax.Array:
        anchor, offset = (part[:, column, block, None] for part in (nodes.anchors, nodes.offsets))
        local = (sample[:, :, column] - anchor) / widths[:, column, None] - offset
        return jnp.exp(-((local[:, None, :] - steps[:, None]) ** 2))

    def density(sample: jax.Array, cell: jax.Array) -> jax.Array:
        if columns == 1:
            return bumps(sample, 0, cell).mean(2)
        first, second = bumps(sample, 0, cell % blocks[0]), bumps(sample, 1, cell // blocks[0])
        sums = matmul(first, second.mT)
        return sums.reshape(len(sample), -1) / sample.shape[1]

    def cell_sum(cell: jax.Array) -> jax.Array:
        of_x, of_y = density(x, cell), density(y, cell)
        return ((of_x - of_y) ** 2 + surplus[0] * of_x**2 + surplus[1] * of_y**2).sum(1)

    total = _sum_of_first(blocks.prod(), limit, cell_sum, jnp.zeros(len(x), x.dtype))
    finite = jnp.isfinite(x).all((1, 2)) & jnp.isfinite(y).all((1, 2))
    return jnp.where(finite, (math.sqrt(2 / math.pi) * spacing) ** columns * total, jnp.nan)


def _sum_of_first(
    count: jax.Array, limit: int, term: Callable[[jax.Array], jax.Array], zeros: jax.Array
) -> jax.Array:
    """term(0) + … + term(count − 1), for a count of at most `limit`.

    A loop of unknown length has no reverse-mode derivative, so this is a scan that skips. Each skip
    costs a gradient one pass over the data, so long ranges are skipped in groups.
    """

    def scan(term: Callable[[jax.Array], jax.Array], indices: jax.Array) -> jax.Array:
        @jax.checkpoint
        def add(total: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
            return jax.lax.cond(index < count, lambda: total + term(index), lambda: total), None

        return jax.lax.scan(add, zeros, indices)[0]

    if limit <= 8:
        return scan(term, jnp.arange(limit))
    group = math.isqrt(limit)
    return scan(lambda start: scan(term, start + jnp.arange(group)), jnp.arange(0, limit, group))
