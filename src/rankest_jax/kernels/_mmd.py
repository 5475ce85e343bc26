"""`mmd2`, and the choice of the fastest way that is exact to rounding."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend import blocking
from rankest_jax._backend.frames import Labels, is_frame
from rankest_jax._backend.inputs import as_array, as_columns, as_floats, as_real_parts
from rankest_jax._backend.types import Array, ArrayLike, Tree
from rankest_jax.kernels import _forms, _gram, _quadrature
from rankest_jax.kernels._batching import chunked_under_vmap
from rankest_jax.kernels._families import (
    Kernel,
    KernelFunction,
    Profile,
    Radial,
    Sum,
    as_kernel,
    gaussian_profile,
)

type Surplus = tuple[float, float]


def mmd2(
    x: ArrayLike, y: ArrayLike, *, kernel: Kernel | KernelFunction, unbiased: bool = False
) -> jax.Array:
    """The squared maximum mean discrepancy: mean k(x, x′) + mean k(y, y′) − 2 mean k(x, y).

    It is exact to rounding, differentiable, and needs memory linear in the number of rows, under
    `vmap` too. A NaN or an infinity in either sample gives NaN.

    Args:
        x: A sample. Axis 0 counts rows, and the other axes make up a row. A complex number counts
            as two columns.
        y: A sample with the same columns, and any number of rows. Two DataFrames are matched by
            their columns' names.
        kernel: One from `kernels`, or a symmetric function of two rows, each a 1-D array.
        unbiased: Leave the pairs of a row with itself out of the first two means. The result can
            then be negative; otherwise it never is.

    >>> from rankest_jax import kernels
    >>> print(mmd2([0.0, 2.0], [1.0], kernel=kernels.energy()))
    1.0
    """
    x, y = _paired_samples(x, y)
    row = jax.ShapeDtypeStruct((math.prod(x.shape[1:]),), np.result_type(x.dtype, y.dtype))
    return _mmd2(x, y, as_kernel(kernel).traced(row), bool(unbiased))


def _paired_samples(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Both as floats, with their columns in one order."""
    if is_frame(x) and is_frame(y):
        y = Labels(columns=Labels.of(x).columns).arrange(y, "y")
    x, y = as_array(x, "x"), as_array(y, "y")
    convert = as_real_parts if np.iscomplexobj(x) or np.iscomplexobj(y) else as_floats
    return convert(x, "x"), convert(y, "y")


@jax.jit(static_argnames="unbiased")
def _mmd2(x: jax.Array, y: jax.Array, kernel: Kernel, unbiased: bool) -> jax.Array:
    if not (x.size and y.size):
        raise ValueError(f"mmd2 needs samples that are not empty; got {x.shape} and {y.shape}.")
    dtype = jnp.result_type(x, y)
    x, y = as_columns(x).astype(dtype), as_columns(y).astype(dtype)
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"x and y must have the same columns; got shapes {x.shape} and {y.shape}. "
            "Axis 0 counts rows."
        )
    if not unbiased:
        value = jnp.clip(_weighted_sum(kernel, x, y, (0.0, 0.0)), min=0)
    elif min(len(x), len(y)) < 2:
        raise ValueError("The unbiased MMD² needs two rows in each sample. Use unbiased=False.")
    else:
        # Leaving out a diagonal adds (mean of all entries − mean of the diagonal) / (rows − 1).
        surplus = (1 / (len(x) - 1), 1 / (len(y) - 1))
        value = _weighted_sum(kernel, x, y, surplus)
        for share, sample in zip(surplus, (x, y), strict=True):
            value -= share * jax.vmap(kernel)(sample, sample).mean()
    return value


def _weighted_sum(kernel: Kernel, x: jax.Array, y: jax.Array, surplus: Surplus) -> jax.Array:
    if isinstance(kernel, Sum):
        return kernel.total(lambda term: _weighted_sum(term, x, y, surplus))
    if not isinstance(kernel, Radial):
        # A function may close over tracers, so it takes JAX's own batching, and small steps to
        # leave room for that.
        tiles = _gram.Tiles.of(x[None], y[None], cost=16 * x.shape[1])
        return _gram.gram_mmd2(tiles, _forms.pairwise(kernel, tiles), surplus)[0]

    points, columns = len(x) + len(y), x.shape[1]
    if kernel.profile is gaussian_profile and _quadrature.cell_limit(points, columns) > 1:
        method = functools.partial(_by_quadrature, surplus)
        values_per_step = _quadrature.BLOCK_NODES * points * columns
    else:
        method = functools.partial(_by_tiles, kernel.profile, surplus)
        values_per_step = _gram.Tiling.of(len(x), len(y)).values_per_step
    limit = blocking.for_device().kernel_values // values_per_step
    return chunked_under_vmap(method, limit)((x, y, kernel.widths(x)))


# Each method takes a batch of (x, y, widths).


def _by_tiles(profile: Profile, surplus: Surplus, batch: Tree) -> jax.Array:
    def on_chunk(chunk: Tree) -> jax.Array:
        x, y, widths = chunk
        tiles = _gram.Tiles.of(x, y)

        def by_differences() -> jax.Array:
            return _gram.gram_mmd2(tiles, _forms.differences(profile, tiles, widths), surplus)

        if profile is not gaussian_profile or x.shape[2] == 1:
            return by_differences()
        form, precise = _forms.dot_products(tiles, widths)
        return jax.lax.cond(precise, lambda: _gram.gram_mmd2(tiles, form, surplus), by_differences)

    values = _gram.Tiling.of(batch[0].shape[1], batch[1].shape[1]).values_per_step
    return blocking.map_batches(on_chunk, batch, blocking.for_device().kernel_values // values)


def _by_quadrature(surplus: Surplus, batch: Tree) -> jax.Array:
    x, y, widths = batch
    nodes, few_enough = _quadrature.place_nodes(x, y, widths)
    return jax.lax.cond(
        few_enough,
        lambda: _quadrature.quadrature_mmd2(nodes, x, y, widths, surplus),
        lambda: _by_tiles(gaussian_profile, surplus, batch),
    )
