"""The ways to evaluate a kernel on a pair of tiles."""

from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._backend.algebra import matmul
from rankest_jax._backend.types import Tree
from rankest_jax.kernels._families import Kernel, Profile, Radial, Sum
from rankest_jax.kernels._gram import Form, Tiles

# exp of this is 0 in any precision.
_LOG_ZERO = -1e4
# With rows this close to the centre, in squared bandwidths, ‖x‖² + ‖y‖² − 2x·y loses at most ten
# bits, and the errors of separate entries average out.
_DOT_PRODUCT_REACH = 2.0**10


def _squared_distances(rows: jax.Array, others: jax.Array, widths: jax.Array) -> jax.Array:
    """Column by column, which XLA runs several times faster than a sum over a third axis."""

    @jax.checkpoint
    def add_column(total: jax.Array, column: Tree) -> tuple[jax.Array, None]:
        left, right, factor = column
        # Subtracting before scaling is exact for close rows, however far they are from zero.
        return total + ((left[:, None] - right) * factor) ** 2, None

    zeros = jnp.zeros((len(rows), len(others)), rows.dtype)
    return jax.lax.scan(add_column, zeros, (rows.T, others.T, 1 / widths), unroll=16)[0]


def kernel_matrix(kernel: Kernel, rows: jax.Array, others: jax.Array) -> jax.Array:
    if isinstance(kernel, Sum):
        return kernel.total(lambda term: kernel_matrix(term, rows, others))
    if isinstance(kernel, Radial):
        return kernel.profile(_squared_distances(rows, others, kernel.widths(rows)))
    return jax.vmap(jax.vmap(kernel, (None, 0)), (0, None))(rows, others)


def differences(profile: Profile, tiles: Tiles, widths: jax.Array) -> Form:
    def row_sums(rows: jax.Array, right: Any) -> jax.Array:
        others, mask, widths = right
        return _masked_sums(profile(_squared_distances(rows, others, widths)), mask)

    widths = jnp.repeat(widths[:, None], tiles.rows.shape[1], axis=1)
    return Form(tiles.rows, (tiles.rows, tiles.mask, widths), row_sums)


def pairwise(kernel: Kernel, tiles: Tiles) -> Form:
    def row_sums(rows: jax.Array, right: Any) -> jax.Array:
        others, mask = right
        return _masked_sums(kernel_matrix(kernel, rows, others), mask)

    return Form(tiles.rows, (tiles.rows, tiles.mask), row_sums)


def _masked_sums(matrix: jax.Array, mask: jax.Array) -> jax.Array:
    # On a CPU this is three times faster than multiplying and summing.
    return matmul(matrix, mask)


def dot_products(tiles: Tiles, widths: jax.Array) -> tuple[Form, jax.Array]:
    """The Gaussian kernel as exp of one matrix product, which XLA fuses with the sum; and whether
    that is precise for these tiles.

    Two more columns carry −‖x‖²/2 and −‖y‖²/2, and silence the padding.
    """

    def row_sums(left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.exp(jnp.inner(left, right, precision="highest")).sum(1)

    centre = jax.lax.stop_gradient(tiles.rows[:, :, :16].mean((1, 2), keepdims=True))
    scaled = (tiles.rows - centre) * (1 / widths)[:, None, None]
    norms = (scaled**2).sum(3)
    offsets = jnp.where(tiles.mask > 0, -0.5 * norms, _LOG_ZERO)[..., None]
    ones = jnp.ones_like(offsets)
    left = jnp.concatenate([scaled, offsets, ones], axis=3)
    right = jnp.concatenate([scaled, ones, offsets], axis=3)
    return Form(left, right, row_sums), (norms <= _DOT_PRODUCT_REACH).all()
