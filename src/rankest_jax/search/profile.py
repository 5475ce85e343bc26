"""The greatest p-value that a search finds, with some entries of θ held at given values."""

import functools
from typing import NamedTuple

import numpy as np

from rankest_jax._backend.algebra import matvec, normalised
from rankest_jax._backend.least_squares import allowed_step
from rankest_jax._backend.loops import iterate
from rankest_jax._backend.namespace import rows_of, select, xp
from rankest_jax._backend.types import Array
from rankest_jax.ranks import threshold_among
from rankest_jax.references._tests import Tests
from rankest_jax.search.descent import descend_rank
from rankest_jax.search.estimate import Found, Search
from rankest_jax.search.linearisation import Site
from rankest_jax.search.readings import MISFIT_ALLOWANCE, TIED, aimed_test, irregular
from rankest_jax.search.roots import Roots, descend
from rankest_jax.search.walk import side_step

# In squared standard errors. A rank hardly moves within it.
TOLERANCE = 0.02
# The tests from one mode: at the best fit, to either side, and further out on the better side.
_MOVES = np.array([0, 1, -1, 2])


class _Climb(NamedTuple):
    point: Array
    step: Array
    """To one side of the best fit."""
    gaps: Array
    """Of each test so far: by how much the data's Z exceeds that of most slots."""
    pvalue: Array
    tests: Array
    going: Array


class _Hypothesis(NamedTuple):
    places: np.ndarray
    is_held: np.ndarray
    vector: Array
    """With the values in those places."""
    box: tuple[Array, Array]
    """The lower and the upper points, which are equal there."""


def greatest_pvalue(
    tests: Tests, search: Search, found: Found, held: tuple[int, ...], values: Array
) -> Array:
    space, size, places = tests.space, tests.model.box.size, np.array(held)
    is_held = np.isin(np.arange(size), places)
    vector = xp.where(is_held, values @ np.eye(size)[places], tests.model.stand_in)
    target = space.nearest(space.point(vector), found.optimum.point)
    if found.roots is None:
        start = xp.where(is_held, target, found.optimum.point)
        point = descend_rank(tests, search.optimizer, search.tau, start, ~is_held).point
        return tests.pvalue(tests.slots(xp.where(is_held, vector, space.vector(point))[None]))[0]

    box, modes = space.holding(is_held, target), found.roots.modes(found.best)
    points = _best_fits(tests, found.roots, modes, box, search.optimizer.steps)
    zero, gaps = xp.zeros(len(points)), xp.full((len(points), len(_MOVES)), xp.inf)
    start = _Climb(points, 0 * points, gaps, zero, zero.astype(int), modes)
    fixed = tests, _Hypothesis(places, is_held, vector, box), rows_of(found.roots.site, found.best)
    return iterate(functools.partial(_climb, *fixed), start, limit=tests.at_once).pvalue.max()


def _climb(tests: Tests, hypothesis: _Hypothesis, estimate: Site, last: _Climb) -> _Climb:
    """One more test. As in `fit`, the misfit that the `estimate` has too does not count."""
    (places, is_held, vector, box), bounds = hypothesis, tests.model.box
    move = xp.asarray(_MOVES)[last.tests] * xp.where(last.tests == 3, _better(last.gaps), 1)
    points = xp.clip(last.point + move[:, None] * last.step, *box)
    vectors = xp.where(is_held, vector, tests.space.vector(points))
    slopes = [xp.broadcast_to(row, vectors.shape) for row in xp.eye(len(vector))[places]]
    sides = (1 * (vector >= bounds.high) - (vector <= bounds.low))[places]
    allowance = MISFIT_ALLOWANCE * estimate.misfit + 0 * last.pvalue
    outcome = aimed_test(tests, vectors, slopes, allowance, sides)

    (values, valid), own = outcome.slots, outcome.slots.values[:, :1] - estimate.penalty
    # The data wins ties, as in the tests behind an interval.
    pvalue = (valid & (values >= own - TIED * abs(own))).sum(1) / valid.sum(1)
    gap = own[:, 0] - threshold_among(values, valid, max(int(0.9 * tests.m), 1))
    gaps = xp.where(np.arange(len(_MOVES)) == last.tests[:, None], gap[:, None], last.gaps)
    is_rising = gaps[:, 1:3].min(1) < gaps[:, 0]
    return _Climb(
        point=last.point,
        step=select(last.tests == 0, _step(outcome.r_factor, outcome.tilt, is_held), last.step),
        gaps=gaps,
        pvalue=xp.maximum(last.pvalue, xp.where(valid.sum(1) > 1, pvalue, 1 / tests.m)),
        tests=last.tests + 1,
        going=~is_held.all() & (last.tests + 1 < len(_MOVES) - ~is_rising),
    )


def _best_fits(
    tests: Tests, roots: Roots, modes: Array, box: tuple[Array, Array], steps: int
) -> Array:
    """Within the `box`, from each of the `modes`. The first move follows the mode's ridge."""
    points = select(modes, roots.point, (box[0] + box[1])[None] / 2)
    r_factor, inside = roots.site.r_factor, xp.clip(points, *box)
    low, high = (xp.broadcast_to(end, points.shape) for end in box)
    residual = matvec(r_factor, points - inside)
    step = allowed_step(residual, r_factor, inside, (low, high), tests.runs.feasible)
    starts = xp.clip(inside + step, *box)
    return descend(tests, starts, box, steps, TOLERANCE, wanted=modes).point


def _better(gaps: Array) -> Array:
    return xp.where(gaps[:, 1] < gaps[:, 2], 1, -1)


def _step(r_factor: Array, tilt: Array, is_held: np.ndarray) -> Array:
    """In the free entries alone, along which the test is likeliest to change."""
    direction = xp.linalg.solve(r_factor, (tilt + irregular(tilt))[..., None])[..., 0] * ~is_held
    length = normalised(matvec(r_factor, direction))[1][:, None]
    return side_step(int((~is_held).sum())) * direction / (length + 1e-30)
