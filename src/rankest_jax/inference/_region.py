"""The confidence region on a grid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._backend.inputs import is_staged
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call, in_bulk
from rankest_jax.inference._progress import in_pieces
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.results.region import Region
from rankest_jax.search.estimate import Search
from rankest_jax.search.grid import Grid, check_can_choose, checked_grid, chosen_grid, flood
from rankest_jax.search.survey import least_ranks, survey
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model

# Grid points in one piece of work, so that a bar moves.
_PIECE = 32


def region(
    key: Key,
    model: Model,
    data: Data,
    *,
    grid: Mapping[str, Any] | None = None,
    project: Sequence[str] | None = None,
    init: Theta | None = None,
    level: float = 0.95,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Region:
    """Every θ of a grid whose rank is at most ⌈level · m⌉. Its coverage is exactly `.level`.

    Args:
        grid: Name → increasing values, with an entry of an array named like `beta[2]`. With up to
            three parameters it may be left out, and is then laid around all the region's modes.
        project: Names, such as a pair, on which to project the region. The grid is then of those
            alone, and each rank is the least that a search over the other parameters finds.
        init: Where the search for the region starts. Infinite bounds need it, or a whole grid.
        level: The confidence level. It is rounded up to a multiple of 1/m.
        progress: Whether to show a bar. By default it shows on long work, and never under `jit`.
        key, model, data, missing, m, reference, batch_size, mesh: As in `rank`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(50), jax.random.key(0)
    >>> data = model.simulate(key, {"rate": 2.0})
    >>> print(region(key, model, data, grid={"rate": [0.2, 2.0, 20.0]}).mask)
    [False  True False]
    """
    _checks.check_progress(progress)
    problem = _checks.problem_of(key, model, data, init, m, reference, batch_size, mesh, missing)
    coding = problem.model.box.coding
    labels, max_rank = coding.labels, ranks.highest_accepted(level, problem.m)
    entries = _check_projection(project, labels)
    axes = (
        None
        if grid is None
        else checked_grid(grid, tuple(labels[j] for j in entries), coding.integers[[*entries]]).axes
    )
    search = None
    if axes is None:
        check_can_choose(len(entries))
    if axes is None or len(entries) < len(labels):
        if is_staged((problem, axes)):
            raise ValueError(
                "Under jit or vmap, region needs a grid= of all parameters, since the work of "
                "choosing one, or of projecting, depends on the data."
            )
        search = _checks.search_of(problem, init, None, None)
    return call(_region, problem, (entries, max_rank, progress), axes, search)


def _check_projection(project: Any, labels: tuple[str, ...]) -> tuple[int, ...]:
    """The entries of the flat θ that the grid is of."""
    names = labels if project is None else [project] if isinstance(project, str) else list(project)
    if not names or len(set(names) & set(labels)) < len(names):
        raise ValueError(f"project must name some of {list(labels)}, once each; got {project!r}.")
    return tuple(map(labels.index, names))


def _region(
    tests: Tests,
    entries: tuple[int, ...],
    max_rank: int,
    progress: bool | None,
    axes: tuple[Array, ...] | None,
    search: Search | None,
) -> Region:
    extent = survey(tests, search, max_rank) if search else None
    coding = tests.model.box.coding
    grid = (
        chosen_grid(tests.space, coding.integers, extent, entries)
        if extent and not axes
        else Grid(axes or ())
    )
    axes, shape = tuple(map(xp.asarray, grid.axes)), tuple(map(len, grid.axes))

    def least_at(indices: Array) -> Array:
        assert search and extent
        return least_ranks(tests, search, extent.parts(), entries, _values_at(axes, indices))

    total, size = math.prod(shape) if grid.seeds is None else None, min(tests.at_once, _PIECE)
    ranks_at, size = (
        (least_at, size)
        if len(entries) < tests.model.box.size
        else in_bulk(_ranks_at, tests, (entries,), axes, count=total or 0, size=size)
    )
    with in_pieces(ranks_at, size, progress, total=total, unit=" θ") as rank:
        found = rank(xp.arange(total)) if total else flood(rank, grid, tests.m)

    sound = tests.data_is_finite & xp.isfinite(xp.concatenate(axes)).all()
    found = xp.where(sound, found, 0).reshape(shape)
    mask = sound & (found <= max_rank)
    volume, cut = _volume_and_cut(tests.model, entries, axes, mask)
    return Region(
        axes=axes,
        ranks=found,
        mask=mask,
        volume=xp.where(sound, volume, xp.nan),
        cut=cut,
        coarse=xp.asarray(grid.coarse),
        labels=tuple(coding.labels[j] for j in entries),
        level=max_rank / tests.m,
        m=tests.m,
    )


def _values_at(axes: tuple[Array, ...], indices: Array) -> Array:
    """The grid's points with these flat indices."""
    places = xp.unravel_index(indices, tuple(map(len, axes)))
    return xp.stack([axis[place] for axis, place in zip(axes, places, strict=True)], 1)


def _ranks_at(
    tests: Tests, entries: tuple[int, ...], axes: tuple[Array, ...], indices: Array
) -> Array:
    return tests.rank(tests.slots(_values_at(axes, indices)[:, np.argsort(entries)].astype(float)))


def _volume_and_cut(
    model: Model, entries: tuple[int, ...], axes: tuple[Array, ...], mask: Array
) -> tuple[Array, Array]:
    volume, cut = mask.astype(float), xp.asarray(False)
    for place, (j, axis) in enumerate(zip(entries, axes, strict=True)):
        low, high = model.box.low[j], model.box.high[j]
        edges = xp.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])
        cells = abs(xp.diff(xp.clip(edges, low, high)))
        volume = (xp.moveaxis(volume, 0, -1) * (cells if len(axis) > 1 else 1)).sum(-1)
        slack = 1e-3 * cells.min()
        for end in (0, -1) if len(axis) > 1 else ():
            is_open = (axis[end] > low + slack) & (axis[end] < high - slack)
            cut |= is_open & xp.moveaxis(mask, place, 0)[end].any()
    return volume, cut
