"""Whether cells are linked in a way that no lag describes, as in groups or on a map."""

import functools
import math
from typing import NamedTuple

from rankest_jax._backend.loops import iterate, may_hold, only_if
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.axes import Axes
from rankest_jax.features.lags import correlations, spectra
from rankest_jax.features.neighbours import Neighbours
from rankest_jax.features.pairs import Sides
from rankest_jax.features.pilot import pilot_runs
from rankest_jax.simulation.rough import FEW_COLUMNS, HANDFUL, compressed, turned, white
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.structure import SIGNIFICANT, Cells, agreement, mean_between_runs

# Links are sought among all pairs of cells, and learnt along every axis.
_MOST_CELLS, _MOST_PARAMETERS = 2**14, 16
HEAD_ROWS = 2048
"""Evidence comes from so many rows."""

# In standard errors: so much evidence is worth more runs. They must then leave no doubt.
_SUSPECT = 3
# Sorted groups look like a series, whose lags leave little evidence. Then this is worth a glance.
_HINT, _BAND = 1.5, range(1, 5)
# The runs at each side of a blind axis, those for the proof, and those that links are learnt from.
_GLANCE, _PROOF, _RUNS = 100, 200, 400


class Links(NamedTuple):
    neighbours: Neighbours
    found: Array
    going: Array


class _Lead(NamedTuple):
    point: Array
    axes: Array
    blind_axis: Array
    """Zero if there is none."""
    is_suspect: Array
    """Whether the pilot at θ itself shows signs of links."""
    is_series: Array


def may_be_linked(runs: Runs) -> bool:
    """A handful of cells, and a table of many columns, have other features for their covariance."""
    size, is_narrow = runs.sample.size, math.prod(runs.sample.shape[1:]) <= FEW_COLUMNS
    is_suited = is_narrow and not runs.table.is_derived and HANDFUL < size <= _MOST_CELLS
    return is_suited and runs.model.box.size <= _MOST_PARAMETERS


def evidence(values: Array, lagged: Array, usable: Array, is_series: Array) -> Array:
    """In standard errors: how far separate runs agree on which cells move together.

    `values` are `white`, and `lagged` their `correlations`. The squared product of two runs has as
    its mean the sum of all squared correlations. Those that other features see are left out: within
    a row and, for a series, what all cells at one lag have in common.
    """
    members, count = values.shape[:2]

    def products(parts: Array) -> Array:
        flat = parts.reshape(members, count, -1)
        return flat @ flat.mT

    plain = products(values)
    # Centring each cell on these same runs makes any two of them slightly opposed.
    bias = mean_between_runs(plain, usable)[:, None, None]
    within = products(values[:, :, None] * values[:, :, :, None])
    by_lag = select(is_series, 2 * products(lagged), 0)
    overall = agreement((plain - bias) ** 2 - within - by_lag, usable)
    if not may_hold(is_series):
        return overall
    # Sorted groups show sooner in a narrow band: which rows resemble those just before them.
    band = [values[..., lag:] * values[..., :-lag] for lag in _BAND]
    near = sum(products(part - part.mean(-1, keepdims=True)) for part in band)
    return xp.maximum(overall, is_series * agreement(near, usable))


def find_links(
    runs: Runs, points: Array, axes: Axes, at_theta: Array, is_series: Array
) -> Links | None:
    """Given the pilot's `evidence`. On the host this is None if no member has any.

    Links vanish at some θ, as where groups have no variance. So where a direction of θ seems to
    change nothing, they are also sought to either side along it.
    """
    is_suspect, (is_blind, blind_axis) = at_theta > _SUSPECT, axes.faintest
    if not may_hold(going := is_suspect | is_blind | (is_series & (at_theta > _HINT))):
        return None
    start = Links(Neighbours.none(runs.sample, *points.shape), going & False, going)
    lead = _Lead(points, axes.axes, select(is_blind, blind_axis, 0)[:, None], is_suspect, is_series)
    learn = functools.partial(_learn, runs)
    links = only_if(going, lambda: iterate(learn, start, lead, limit=1), start)
    return links if may_hold(links.found) else None


def _learn(runs: Runs, last: Links, lead: _Lead) -> Links:
    """For one member."""
    here, is_suspect = runs.space.vector(lead.point), lead.is_suspect
    is_here, none = is_suspect | ~lead.blind_axis.any(), last._replace(going=last.going & False)
    place, is_worthwhile = _best_place(runs, lead) if may_hold(~is_suspect) else (here, is_suspect)
    if not may_hold(is_worthwhile):
        return none
    wanted = is_worthwhile & xp.concatenate([is_here | True, ~is_here])
    values, usable = _runs_at(runs, xp.vstack([here, place]), _RUNS, wanted[:, None])
    clearest, usable = select(is_here, (values[:1], usable[:1]), (values[1:], usable[1:]))
    found = (
        _evidence_of(runs, clearest[:, :_PROOF], usable[:, :_PROOF], lead.is_series) > SIGNIFICANT
    )
    if not may_hold(found):
        return none
    sides = Sides.of(runs, lead.point, lead.axes)
    return Links(Neighbours.of(runs, sides, values[:1], clearest, found), found, none.going)


def _best_place(runs: Runs, lead: _Lead) -> tuple[Array, Array]:
    """The side of the blind axis with more evidence, and whether more runs are worthwhile."""
    sides = Sides.of(runs, lead.point, lead.blind_axis).vectors[0, 0]
    wanted = ~lead.is_suspect & xp.stack([True, lead.blind_axis.any()])[:, None]
    found = _evidence_of(runs, *_runs_at(runs, sides, _GLANCE, wanted), lead.is_series)
    return sides[found.argmax()], lead.is_suspect | (found.max() > _SUSPECT)


def _runs_at(runs: Runs, vectors: Array, count: int, wanted: Array) -> tuple[Array, Array]:
    samples, usable = pilot_runs(runs, vectors, count, wanted=wanted)
    return turned(samples, runs.sample.shape), usable


def _evidence_of(runs: Runs, values: Array, usable: Array, is_series: Array) -> Array:
    values = runs.without_gaps(Cells.of(values)).residuals(values)
    values = white(compressed(values[..., :HEAD_ROWS]))
    return evidence(values, correlations(spectra(values)), usable, is_series)
