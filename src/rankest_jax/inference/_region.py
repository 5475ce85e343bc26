"""The confidence region on a grid."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import ranks
from rankest_jax._arrays import all_finite, as_floats, is_traced
from rankest_jax._blocking import map_each
from rankest_jax.inference import _checks
from rankest_jax.inference._estimate import Search
from rankest_jax.inference._fit import run_fit
from rankest_jax.inference._problem import Problem, Request
from rankest_jax.inference._progress import in_pieces
from rankest_jax.inference._tables import is_single, members
from rankest_jax.model import Model
from rankest_jax.parameters import Box, check_names
from rankest_jax.references import Reference

MAX_GRID_POINTS = 10**7
# The length of each axis of a grid that is chosen for the user, by the number of parameters.
_AXIS_LENGTHS = {1: 201, 2: 51, 3: 21}
_GRID_MARGIN = 0.1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Region:
    """The ranks on a grid. Arrays have one axis for each parameter, in the order of the bounds."""

    axes: tuple[jax.Array, ...]
    ranks: jax.Array
    """m where θ is not allowed, and 0 if the data is not finite."""
    mask: jax.Array
    """Whether each grid point is in the region."""
    volume: jax.Array
    """The total size of the accepted points' cells, which end halfway to their neighbours."""
    cut: jax.Array
    """Whether the region touches an end of the grid that is not a bound."""
    labels: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    level: float = dataclasses.field(metadata={"static": True})
    """The level attained, ⌈level · m⌉/m."""
    m: int = dataclasses.field(metadata={"static": True})

    @property
    def grid(self) -> dict[str, jax.Array]:
        return dict(zip(self.labels, self.axes, strict=True))

    @property
    def message(self) -> Any:
        """A description of the region. For a batch, a list of them."""
        if np.ndim(self.volume):
            return [member.message for member in members(self, len(self.volume))]
        if np.isnan(self.volume):
            return "The data or the grid is not finite."
        if not self.mask.any():
            return (
                "The region is empty on this grid: the model does not fit, or the grid is too "
                "coarse or in the wrong place."
            )
        return (
            f"The {100 * self.level:.4g}% region holds {self.mask.sum()} of {self.mask.size} grid "
            f"points, and its volume is {self.volume:.4g}."
        ) + " It is cut by the grid, so widen the grid." * bool(self.cut)

    def __repr__(self) -> str:
        return self.message if is_single(self.volume) else f"Region(volume={self.volume!r})"


def region(
    key: jax.Array,
    model: Model,
    data: Any,
    *,
    grid: Mapping[str, Any] | None = None,
    level: float = 0.95,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Region:
    """Every θ of a grid whose rank is at most ⌈level · m⌉. Its coverage is exactly `.level`.

    Args:
        grid: Name → increasing values, with an entry of an array named like `beta[2]`. With up to
            three parameters it may be left out, and is then laid around all its modes.
        level: The confidence level. It is rounded up to a multiple of 1/m.
        progress: Whether to show a bar. By default it shows on long work, and never under `jit`.
        key, model, data, m, reference, batch_size: As in `rank`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(50), jax.random.key(0)
    >>> data = model.simulate(key, {"rate": 2.0})
    >>> print(region(key, model, data, grid={"rate": [0.2, 2.0, 20.0]}).mask)
    [False  True False]
    """
    request = Request.of(key, model, data, reference, m, batch_size)
    highest = ranks.highest_accepted(level, request.m)
    axes = _choose_axes(request, highest) if grid is None else _check_grid(grid, model.box)
    work, count = functools.partial(_ranks, request, axes), math.prod(map(len, axes))
    return _region(request, axes, highest, in_pieces(work, count, request, 1, progress))


def _check_grid(grid: Any, box: Box) -> tuple[Any, ...]:
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict from each name to its values; got {type(grid)}.")
    check_names(grid, box.layout.labels, "grid")
    axes = {label: as_floats(grid[label], f"grid[{label!r}]") for label in box.layout.labels}
    for label, axis in axes.items():
        is_vector = axis.ndim == 1 and axis.size
        if not is_vector or not (is_traced(axis) or _is_monotonic(np.asarray(axis))):
            raise ValueError(f"grid[{label!r}] must be a 1-D array of finite values, in order.")
    shape = tuple(len(axis) for axis in axes.values())
    _checks.check_size(
        shape, MAX_GRID_POINTS, "The grid", "Use a coarser one, or fit for intervals."
    )
    return tuple(axes.values())


def _is_monotonic(axis: np.ndarray) -> bool:
    steps = np.diff(axis)
    return bool(np.isfinite(axis).all() and ((steps >= 0).all() or (steps <= 0).all()))


def _choose_axes(request: Request, highest: int) -> tuple[jax.Array, ...]:
    box = request.model.box
    if box.size not in _AXIS_LENGTHS:
        raise ValueError(
            f"A grid is chosen for up to {max(_AXIS_LENGTHS)} parameters, and the model has "
            f"{box.size}. Give grid=, or use fit for intervals."
        )
    fitted = run_fit(request, Search.of(request, None, None, None), highest, joint=True)
    low, high = (
        jnp.nan_to_num(box.to_unit(fitted.low)),
        jnp.nan_to_num(box.to_unit(fitted.high), nan=1),
    )
    margin = _GRID_MARGIN * (high - low)
    low, high = jnp.maximum(low - margin, 0), jnp.minimum(high + margin, 1)
    return tuple(box.from_unit(jnp.linspace(low, high, _AXIS_LENGTHS[box.size])).T)


@jax.jit
def _ranks(request: Request, axes: tuple[jax.Array, ...], indices: jax.Array) -> jax.Array:
    problem = Problem(request)

    def rank_at(index: jax.Array) -> jax.Array:
        places = jnp.unravel_index(index, tuple(map(len, axes)))
        vector = jnp.stack([axis[place] for axis, place in zip(axes, places, strict=True)])
        return problem.rank(problem.slots(vector.astype(float)))

    return map_each(rank_at, indices, problem.points_per_batch)


@functools.partial(jax.jit, static_argnames="highest")
def _region(
    request: Request, axes: tuple[jax.Array, ...], highest: int, found: jax.Array
) -> Region:
    box, shape = request.model.box, tuple(map(len, axes))
    sound = all_finite((request.data, axes))
    found = jnp.where(sound, found, 0).reshape(shape)
    mask = sound & (found <= highest)

    volume, cut = mask.astype(float), jnp.array(False)
    for j, axis in enumerate(axes):
        edges = jnp.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])
        cells = jnp.abs(jnp.diff(jnp.clip(edges, box.low[j], box.high[j])))
        volume = (jnp.moveaxis(volume, 0, -1) * cells).sum(-1)
        slack = 1e-3 * cells.min()
        for end in (0, -1) if len(axis) > 1 else ():
            is_open = (axis[end] > box.low[j] + slack) & (axis[end] < box.high[j] - slack)
            cut |= is_open & jnp.moveaxis(mask, j, 0)[end].any()
    volume = jnp.where(sound, volume, jnp.nan)
    return Region(axes, found, mask, volume, cut, box.layout.labels, highest / request.m, request.m)
