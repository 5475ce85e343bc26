"""The confidence region on a grid."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._arrays import all_finite, is_traced
from rankest_jax._blocking import map_each
from rankest_jax._sharding import device_count, shared
from rankest_jax._types import Array, ArrayLike, Key, Numeric, Tree, stored_as
from rankest_jax.inference import _grid
from rankest_jax.inference._checks import check_progress
from rankest_jax.inference._jobs import Jobs, no_preparation
from rankest_jax.inference._metering import metered
from rankest_jax.inference._problem import KeptNoise, Problem
from rankest_jax.inference._profile import least_rank
from rankest_jax.inference._request import Request
from rankest_jax.inference._search import Search
from rankest_jax.inference._tables import is_single, members
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference

_RANKS_PER_PROJECTED_POINT = 20
# The edge of a thin region gains only a few points at each step.
_FLOOD_PIECE = 6


@stored_as("rankest_jax")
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
    """The total size of the accepted points' cells, which end halfway to their neighbours. An axis
    with one value is held fixed, and does not count."""
    cut: jax.Array
    """Whether the region touches an end of the grid that is not a bound."""
    coarse: jax.Array
    """Whether even the finest grid that is chosen for the user is coarser than the region."""
    labels: tuple[str, ...] = jax.tree.static()
    level: float = jax.tree.static()
    """The level attained, ⌈level · m⌉/m."""
    m: int = jax.tree.static()

    @property
    def grid(self) -> dict[str, jax.Array]:
        return dict(zip(self.labels, self.axes, strict=True))

    @property
    def message(self) -> Any:
        """A description of the region. For a batch, a list of them."""
        if np.ndim(self.volume):
            return [member.message for member in members(self, len(self.volume))]
        if math.isnan(self.volume):
            return "The data or the grid is not finite."
        if not self.mask.any():
            return (
                "The region is empty on this grid: the model does not fit, or the grid is too "
                "coarse or in the wrong place."
            )
        return (
            f"The {100 * self.level:.4g}% region holds {self.mask.sum()} of {self.mask.size} grid "
            f"points, and its volume is {self.volume:.4g}."
            + " It is cut by the grid, so widen the grid." * bool(self.cut)
            + " It is thinner than a grid step, so parts may be missing." * bool(self.coarse)
        )

    def __repr__(self) -> str:
        return self.message if is_single(self.volume) else f"Region(volume={self.volume!r})"


@metered
def region(
    key: Key,
    model: Model,
    data: ArrayLike,
    *,
    grid: Mapping[str, Any] | None = None,
    project: Sequence[str] | None = None,
    init: Theta | None = None,
    level: float = 0.95,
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
        key, model, data, m, reference, batch_size, mesh: As in `rank`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(50), jax.random.key(0)
    >>> data = model.simulate(key, {"rate": 2.0})
    >>> print(region(key, model, data, grid={"rate": [0.2, 2.0, 20.0]}).mask)
    [False  True False]
    """
    check_progress(progress)
    request = Request.of(key, model, data, init, m, reference, batch_size, mesh)
    model, highest = request.model, ranks.highest_accepted(level, request.m)
    entries = _check_projection(project, model.box.layout.labels)
    labels = tuple(model.box.layout.labels[j] for j in entries)
    is_projected = len(entries) < model.box.size
    chosen = None if grid is None else _grid.checked_grid(grid, labels)
    if chosen is None:
        _grid.check_can_choose(len(entries))
    if chosen is None or is_projected:
        _grid.check_can_survey(request)
        search = Search.of(request, init, None, None)
        survey = _grid.survey(request, search, highest)
    chosen = chosen or _grid.chosen_grid(model.box, survey, entries)

    profile = (search, survey.parts()) if is_projected else None
    count = math.prod(map(len, chosen.axes))
    cost = _RANKS_PER_PROJECTED_POINT if is_projected else 1
    # Under `vmap`, the noise of a whole batch would be held at one time.
    prepare = no_preparation if is_traced(request) else _keep_noise
    jobs = Jobs(request, (chosen.axes, profile), prepare, _ranks, (entries,), count, cost)
    if chosen.seeds is None:
        _, found = jobs.run(progress)
    else:
        size = _FLOOD_PIECE * device_count(request.mesh)
        with jobs.runner(size, progress, unit=" θ") as (_, rank):
            found = _grid.flood(rank, chosen, request.m)
    return _region(request, chosen.axes, entries, highest, found, chosen.coarse)


def _check_projection(project: Any, labels: tuple[str, ...]) -> tuple[int, ...]:
    """The entries of the flat θ that the grid is of."""
    names = labels if project is None else [project] if isinstance(project, str) else list(project)
    if not names or len(set(names) & set(labels)) < len(names):
        raise ValueError(f"project must name some of {list(labels)}, once each; got {project!r}.")
    return tuple(map(labels.index, names))


@jax.jit
def _keep_noise(request: Request, options: Any) -> KeptNoise:
    return Problem(request).noise()


@jax.jit(static_argnames="entries")
def _ranks(
    request: Request, options: Any, noise: Any, indices: Array, entries: tuple[int, ...]
) -> jax.Array:
    (axes, profile), problem = options, Problem(request.on_one_device(), noise)

    def rank_at(index: jax.Array) -> jax.Array:
        places = jnp.unravel_index(index, tuple(map(len, axes)))
        values = jnp.array([axis[place] for axis, place in zip(axes, places, strict=True)], float)
        if profile is None:
            return problem.rank(problem.slots(values[np.argsort(entries)]))
        return least_rank(problem, profile[0], profile[1], entries, values)

    limit = request.search_points if profile else request.points_per_batch
    return shared(functools.partial(map_each, rank_at, limit=limit), indices, request.mesh)


@jax.jit(static_argnames=("entries", "highest"))
def _region(
    request: Request,
    axes: Any,
    entries: tuple[int, ...],
    highest: int,
    found: Tree,
    coarse: Numeric,
) -> Region:
    box, shape = request.model.box, tuple(map(len, axes))
    sound = all_finite((request.data, axes))
    found = jnp.where(sound, found, 0).reshape(shape)
    mask = sound & (found <= highest)

    volume, cut = mask.astype(float), jnp.array(False)
    for place, (j, axis) in enumerate(zip(entries, axes, strict=True)):
        edges = jnp.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])
        cells = jnp.abs(jnp.diff(jnp.clip(edges, box.low[j], box.high[j])))
        volume = (jnp.moveaxis(volume, 0, -1) * (cells if len(axis) > 1 else 1)).sum(-1)
        slack = 1e-3 * cells.min()
        for end in (0, -1) if len(axis) > 1 else ():
            is_open = (axis[end] > box.low[j] + slack) & (axis[end] < box.high[j] - slack)
            cut |= is_open & jnp.moveaxis(mask, place, 0)[end].any()
    volume = jnp.where(sound, volume, jnp.nan)
    labels = tuple(box.layout.labels[j] for j in entries)
    return Region(axes, found, mask, volume, cut, coarse, labels, highest / request.m, request.m)
