"""The Gaussian MMD² of one column, in time linear in its length.

With distances in bandwidths, exp(−(x − y)²/2) = √(2/π) ∫ exp(−(x − t)²) exp(−(y − t)²) dt. So MMD²
is the integral of the squared difference of two kernel density estimates, and for so smooth an
integrand the trapezoid rule is exact to rounding. Nodes come in blocks, and only where there is
data, so that outliers and heavy tails cost little.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

BLOCK_NODES = 32
FEWEST_POINTS = 64
"""With fewer, the Gram matrix is about as fast and compiles sooner."""


class Nodes(NamedTuple):
    """Block i starts `offsets[i]` bandwidths after the data value `anchors[i]`."""

    anchors: jax.Array
    offsets: jax.Array
    blocks: jax.Array
    complete: jax.Array
    """Whether the blocks reach all the data."""


def block_limit(points: int) -> int:
    """The most blocks worth trying: with more, the Gram matrix is the cheaper way."""
    # Blocks that go unused still take time in a gradient, hence the second bound.
    return min(math.ceil(points / (2 * BLOCK_NODES)), 2 * math.isqrt(points))


def _spacing_and_margin(dtype: Any) -> tuple[float, float]:
    """The rule errs by 2 exp(−π²/(2 spacing²)), and the cut tails by exp(−2 margin²)."""
    return (0.34375, 4.25) if dtype == jnp.float64 else (0.5, 3.0)


def place_nodes(points: jax.Array, width: jax.Array) -> Nodes:
    """Walk up through the points, laying blocks end to end and jumping over gaps."""
    points, width = jax.lax.stop_gradient((points, width))
    spacing, margin = _spacing_and_margin(points.dtype)
    limit = block_limit(len(points))

    def lay_block(state: Any) -> Any:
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

    def unfinished(state: Any) -> jax.Array:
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
    """What `gram_mmd2` gives, for a batch: `x` and `y` are (batch, rows), `widths` (batch,)."""
    spacing, _ = _spacing_and_margin(x.dtype)
    steps = spacing * jnp.arange(BLOCK_NODES, dtype=x.dtype)

    def block_sum(block: jax.Array) -> jax.Array:
        def density(sample: jax.Array) -> jax.Array:
            scaled = (sample - nodes.anchors[:, block, None]) / widths[:, None]
            local = scaled - nodes.offsets[:, block, None]
            return jnp.exp(-((local[:, None, :] - steps[:, None]) ** 2)).mean(2)

        of_x, of_y = density(x), density(y)
        return ((of_x - of_y) ** 2 + surplus[0] * of_x**2 + surplus[1] * of_y**2).sum(1)

    # A scan that skips, because a loop of unknown length has no reverse-mode derivative.
    @jax.checkpoint
    def add_block(total: jax.Array, block: jax.Array) -> tuple[jax.Array, None]:
        return jax.lax.cond(block < blocks, lambda: total + block_sum(block), lambda: total), None

    blocks = nodes.blocks.max()
    total, _ = jax.lax.scan(add_block, jnp.zeros_like(widths), jnp.arange(nodes.anchors.shape[1]))
    finite = jnp.isfinite(x).all(1) & jnp.isfinite(y).all(1)
    return jnp.where(finite, math.sqrt(2 / math.pi) * spacing * total, jnp.nan)
