"""Checking the user's grid, or choosing one from a search for the region."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rankest_jax._backend.inputs import as_floats, check_size, is_traced
from rankest_jax._backend.types import Array
from rankest_jax.simulation.layout import check_names
from rankest_jax.simulation.space import Space

MAX_GRID_POINTS = 10**7
_MARGIN = 0.1


class _Fineness(NamedTuple):
    usual: int
    """The length of an axis, unless the region is thin or in small parts."""
    most: int
    step: float
    """The longest step, in standard errors with the other parameters held fixed."""


_BY_DIMENSION = {
    1: _Fineness(201, 100_001, 0.2),
    2: _Fineness(51, 2001, 0.7),
    3: _Fineness(21, 101, 1),
}
_PROJECTED_LENGTH = 25
# A separate part lies so many standard errors, and such a share of the box, from the others.
_MOST_PARTS, _APART, _ELSEWHERE = 4, 5, 0.1


class Survey(NamedTuple):
    """What a search shows of the region, in the coordinates of `Space`."""

    low: Array
    high: Array
    seeds: Array
    """The estimate, and other points that may lie in the region. Unused rows are NaN."""
    scale: Array

    def parts(self) -> np.ndarray:
        """A seed in each separate part, and then rows of NaN."""
        seeds, apart = np.asarray(self.seeds), np.maximum(_APART * self.scale, _ELSEWHERE)
        parts = np.full((_MOST_PARTS, seeds.shape[1]), np.nan, seeds.dtype)
        for row in range(_MOST_PARTS):
            if len(seeds):
                parts[row] = seeds[0]
                seeds = seeds[(np.abs(seeds - seeds[0]) > apart).any(1)]
        return parts


class Grid(NamedTuple):
    axes: tuple[Any, ...]
    seeds: np.ndarray | None = None
    """If the grid is too fine to rank whole, the indices from which to follow the region."""
    coarse: bool = False


def checked_grid(grid: Any, labels: tuple[str, ...], integers: np.ndarray) -> Grid:
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict from each name to its values; got {type(grid)}.")
    check_names(grid, labels, "grid")
    axes = {label: as_floats(grid[label], f"grid[{label!r}]") for label in labels}
    for (label, axis), is_integer in zip(axes.items(), integers, strict=True):
        is_vector = axis.ndim == 1 and axis.size
        if not is_vector or not (is_traced(axis) or _is_monotonic(np.asarray(axis))):
            raise ValueError(f"grid[{label!r}] must be a 1-D array of finite values, in order.")
        if is_integer and not is_traced(axis) and (np.asarray(axis) % 1).any():
            raise ValueError(f"grid[{label!r}] must hold whole numbers, as that is an Integer.")
    shape = tuple(len(axis) for axis in axes.values())
    check_size(shape, MAX_GRID_POINTS, "The grid", "Use a coarser one, or fit for intervals.")
    return Grid(tuple(axes.values()))


def _is_monotonic(axis: np.ndarray) -> bool:
    steps = np.diff(axis)
    return bool(np.isfinite(axis).all() and ((steps >= 0).all() or (steps <= 0).all()))


def check_can_choose(dimension: int) -> None:
    if dimension not in _BY_DIMENSION:
        raise ValueError(
            f"A grid is chosen for up to {max(_BY_DIMENSION)} parameters, not {dimension}. Name "
            "two of them with project=, give grid=, or use fit for intervals."
        )


def chosen_grid(
    space: Space, integers: np.ndarray, found: Survey, entries: tuple[int, ...]
) -> Grid:
    """A grid for those `entries` of θ, around the whole region and through the estimate."""
    low, high, seeds, scale = found
    low, high = np.clip([low - _MARGIN * (high - low), high + _MARGIN * (high - low)], *space.box)
    if len(entries) < len(low):
        needed, (usual, most) = np.zeros(len(low)), [_PROJECTED_LENGTH] * 2
    else:
        usual, most, step = _BY_DIMENSION[len(low)]
        needed = np.ceil((high - low) / (step * scale)) + 1
    lengths = np.clip(needed, usual, most).astype(int)

    seeds = seeds[((low <= seeds) & (seeds <= high)).all(1)]
    places = np.round((seeds - low) / np.maximum(high - low, 1e-30) * (lengths - 1)).astype(int)
    axes = []
    for j in entries:
        points = np.linspace(low, high, lengths[j])
        if 0 < places[0, j] < lengths[j] - 1:
            points[places[0, j]] = seeds[0]
        axis = space.vector(points)[:, j]
        if integers[j]:
            axis, own = np.unique(np.round(axis), return_inverse=True)
            places[:, j] = own[places[:, j]]
        axes.append(axis)
    fine = (lengths > usual).any()
    return Grid(tuple(axes), places[:, entries] if fine else None, bool((needed > 2 * most).any()))


def flood(rank: Callable[[np.ndarray], np.ndarray], grid: Grid, m: int) -> np.ndarray:
    """The flat ranks on a grid, found outward from its seeds until they reach m all round."""
    assert grid.seeds is not None
    shape = tuple(map(len, grid.axes))
    neighbours = np.array(list(np.ndindex((3,) * len(shape)))) - 1
    found, front = np.zeros(np.prod(shape), "int32"), grid.seeds
    while len(front):
        around = (front[:, None] + neighbours).reshape(-1, len(shape))
        fresh = np.unique(np.ravel_multi_index(tuple(around.T), shape, mode="clip"))
        fresh = fresh[found[fresh] == 0]
        if not len(fresh):
            break
        found[fresh] = rank(fresh)
        front = np.column_stack(np.unravel_index(fresh[found[fresh] < m], shape))
    return np.where(found > 0, found, m)
