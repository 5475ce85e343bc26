"""The roots of the simulated score from several starts, and the choice among them."""

import functools
import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax

from rankest_jax._backend.algebra import matvec, squared_norm
from rankest_jax._backend.loops import iterate, loop, may_hold, replaced
from rankest_jax._backend.namespace import rows_of, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.optimizers import Path
from rankest_jax.optimizers._gauss_newton import TOLERANCE, Progress, advance
from rankest_jax.references._tests import Tests
from rankest_jax.search.linearisation import Site, linearise
from rankest_jax.search.locate import Candidates, cloud_count, locate

MOST_ROOTS = 8
_ATTEMPTS = 3
# Where runs are costly, a root is reached at this gain for each parameter. It adds 2% to the error.
_FRUGAL_TOLERANCE, _MISFIT_TOLERANCE = 0.1, 0.02
# A surprise is −log p. Below the first no other start is sought, and above the second it rejects.
_TYPICAL, _REJECTED = -math.log(0.1), -math.log(0.01)
_UNCONVERGED_PENALTY, _BETTER = 2, 0.5
# A descent that stops near a known root must not take its place.
_ABANDONED = 20
# A search heeds a rival sooner than a test may. Above the first gain it casts doubt on a root, at
# this rate, and above the second it is tried.
_DOUBTFUL, _DOUBT_RATE, _OUTDONE = -4.5, 0.6, -3
# Of two roots that fit, one with so much more `log_information` is the better.
_SHARPER = 7
# In squared standard errors beyond the number of parameters: this close, it is the same root.
_SAME_ROOT = 12


class Roots(NamedTuple):
    """Where searches ended. One that found nothing has an infinite surprise."""

    point: Array
    site: Site
    converged: Array
    steps: Array
    path: Path

    @property
    def objection(self) -> Array:
        """How far the data speaks against each, on the scale of a surprise."""
        by_rival = _DOUBT_RATE * xp.maximum(self.site.gain - _DOUBTFUL, 0)
        return self.site.surprise + by_rival + _UNCONVERGED_PENALTY * ~self.converged

    @property
    def doubt(self) -> Array:
        """That each is the best root. One in a corner may fit, and yet hide a better one: the more
        likely so, the harder its score presses on the bounds."""
        by_place = _TYPICAL + squared_norm(self.site.score) / 2
        return self.objection + xp.where(self.site.is_cornered, by_place, 0)

    @property
    def log_information(self) -> Array:
        """−log of the share of the box that lies within about a standard error of each."""
        return xp.log(xp.linalg.diagonal(self.site.r_factor)).sum(1)

    @property
    def is_outdone(self) -> Array:
        return self.site.gain > _OUTDONE

    def apart(self, points: Array) -> Array:
        """(roots, points): whether each point lies outside each root's neighbourhood."""
        moves = (points - self.point[:, None]) @ self.site.r_factor.mT
        is_far = squared_norm(moves) > _SAME_ROOT + 2 * points.shape[-1]
        return is_far | xp.isinf(self.site.surprise)[:, None]

    def modes(self, best: Numeric) -> Array:
        """Which roots are separate places that fit about as well as the `best` one."""
        order = xp.where(xp.arange(MOST_ROOTS) == best, -1, xp.arange(MOST_ROOTS))
        limit = xp.maximum(_REJECTED, self.objection[best] + _BETTER)
        fits = self.converged & (self.objection < limit)
        is_apart = self.apart(self.point)
        repeats = (fits | (order < 0))[:, None] & (order[:, None] < order) & ~is_apart & ~is_apart.T
        return (order < 0) | (fits & ~repeats.any(0))


class _Descent(NamedTuple):
    progress: Progress
    root: Roots
    going: Array


class _Attempts(NamedTuple):
    roots: Roots
    best: Numeric
    count: Numeric
    attempt: Numeric
    waiting: Array
    """The candidates of this attempt that are still to be tried."""
    going: Numeric

    @property
    def doubt(self) -> Array:
        """That of the best root so far."""
        return self.roots.doubt[self.best]

    @property
    def lead(self) -> tuple[Array, Array]:
        """The rival of the latest root, and whether to go on from there."""
        latest = rows_of(self.roots, xp.maximum(self.count - 1, 0))
        is_known = ~self.roots.apart(latest.site.rival[None])[:, 0] & (self.roots.doubt < _TYPICAL)
        is_known &= ~self.roots.is_outdone
        return latest.site.rival, latest.converged & latest.is_outdone & ~is_known.any()


def no_roots(points: Array, steps: int) -> Roots:
    (count, size), zero = points.shape, xp.zeros(len(points))
    site = Site(
        xp.eye(size) + zero[:, None, None],
        0 * points,
        zero,
        zero,
        zero + xp.inf,
        points,
        zero - 1e9,
        zero > 0,
    )
    path = Path(points[:, None] + xp.zeros((steps + 1, 1)), xp.full((count, steps + 1), xp.inf))
    return Roots(points, site, zero > 0, zero.astype(int), path)


def descend(
    tests: Tests,
    starts: Array,
    box: tuple[Array, Array],
    steps: int,
    tolerance: Numeric,
    known: Roots | None = None,
    wanted: Array | bool = True,
) -> Roots:
    """Gauss-Newton from each of `starts`, within its own box. It stops near a `known` root."""

    def step(last: _Descent, box: tuple[Array, Array]) -> _Descent:
        point, root = last.progress.point, last.root
        here, site = linearise(tests, point)
        # Where the model plainly does not fit, a root need not be pinned down.
        own = tolerance + _MISFIT_TOLERANCE * xp.maximum(site.misfit - 2 * site.ceiling, 0)
        progress, defined = advance(last.progress, here, box, tests.runs.feasible, own)
        # The rows after the last step repeat it.
        later = defined[:, None] & (xp.arange(steps + 1) >= root.steps[:, None])
        path = select(later, Path(point[:, None], here.value[:, None]), root.path)
        site = select(defined, site, root.site)
        root = Roots(progress.best_point, site, progress.converged, root.steps + 1, path)
        going = ~progress.converged & (root.steps < steps) & xp.isfinite(progress.length)
        if known is not None:
            # A root where θ has little effect would count the whole box as its neighbourhood.
            is_apart = known.apart(progress.point) | root.apart(known.point).T
            is_unsure = ~known.converged | known.is_outdone | known.site.is_cornered
            is_new = (is_apart | is_unsure[:, None]).all(0)
            surprise = xp.where(going & ~is_new, _ABANDONED, 0) + site.surprise
            root, going = root._replace(site=site._replace(surprise=surprise)), going & is_new
        return _Descent(progress, root, going)

    start = _Descent(
        Progress.at(starts), no_roots(starts, steps), xp.ones(len(starts), bool) & wanted
    )
    box = xp.broadcast_to(box[0], starts.shape), xp.broadcast_to(box[1], starts.shape)
    progress, root, is_cut = iterate(step, start, box, limit=tests.at_once)
    # A descent that the budget cut short has paid for its next point, so it ends there.
    return root._replace(point=select(is_cut, progress.point, root.point))


def find_roots(
    tests: Tests, init: Array | None, steps: int, is_frugal: bool, all_modes: bool, reserve: int
) -> tuple[Roots, Numeric]:
    """All roots that were found, and the place of that where the data looks most typical.

    A root alone may be a false one. So while the data is untypical of the best, the box is scanned
    again. With `all_modes`, every place that fits about as well is followed too.

    Under a budget, a `reserve` of runs is left once there is a root. Before that it has no use.
    """
    size = tests.model.box.size
    tolerance = _FRUGAL_TOLERANCE * size if is_frugal else TOLERANCE
    first_effort = 2 if all_modes else 0 if init is not None else 1 if is_frugal else 2

    def sparing(last: _Attempts) -> AbstractContextManager[None]:
        return tests.runs.budget.holding_back(reserve * may_hold(last.roots.converged[last.best]))

    def follow(candidates: Candidates, last: _Attempts) -> _Attempts:
        place = xp.where(last.waiting, candidates.unlikeness, xp.inf).argmin()
        # Another mode only gives its ends a start, so it need not be pinned down.
        own = xp.where(last.doubt < _TYPICAL, _FRUGAL_TOLERANCE * size, tolerance)
        rival, has_rival = last.lead
        start = xp.where(has_rival, rival, candidates.points[place])
        with sparing(last):
            root = descend(tests, start[None], tests.space.box, steps, own, last.roots)
        search = _with_root(last, root, has_init=init is not None)
        waiting = replaced(last.waiting, place, has_rival & last.waiting[place])
        return _next(search, waiting, candidates, all_modes)

    def attempt(last: _Attempts) -> _Attempts:
        effort = xp.where(last.attempt == 0, first_effort, 2)
        with sparing(last):
            located = locate(tests.runs, tests.data, init, last.attempt, effort)
        candidates = _with_init(located, init, last.attempt)
        first = _next(last, xp.isfinite(candidates.unlikeness), candidates, all_modes)
        ended, made = loop(functools.partial(follow, candidates), first), last.attempt + 1
        going = (ended.doubt > _REJECTED) & (ended.count < MOST_ROOTS) & (made < _ATTEMPTS)
        return ended._replace(attempt=made, going=going)

    blank = no_roots(xp.full((MOST_ROOTS, size), xp.nan), steps)
    waiting = xp.zeros(cloud_count(size) + (init is not None), bool)
    ended = loop(attempt, _Attempts(blank, 0, 0, 0, waiting, True))
    return ended.roots, ended.best


def _with_root(search: _Attempts, root: Roots, has_init: bool) -> _Attempts:
    """The best root so far stays so if its doubt is low enough, or the new one is no better."""
    enough = _REJECTED if has_init else _TYPICAL
    is_better = (search.doubt > enough) & (root.doubt[0] < search.doubt - _BETTER)
    if not has_init:
        # Where parameters lose their effect, so do the features by which the data would object.
        gain = root.log_information[0] - search.roots.log_information[search.best]
        both_fit = xp.maximum(root.doubt[0], search.doubt) < _REJECTED
        is_better = xp.where(both_fit & (abs(gain) > _SHARPER), gain > 0, is_better)
    return search._replace(
        roots=jax.tree.map(
            lambda old, new: replaced(old, search.count, new[0]), search.roots, root
        ),
        best=xp.where((search.count == 0) | is_better, search.count, search.best),
        count=search.count + 1,
    )


def _with_init(candidates: Candidates, init: Array | None, attempt: Numeric) -> Candidates:
    if init is None:
        return candidates
    own = Candidates(init, xp.where(attempt == 0, -1.0, xp.inf), 0 * candidates.roots[0])
    return jax.tree.map(lambda row, rows: xp.concatenate([row[None], rows]), own, candidates)


def _next(search: _Attempts, waiting: Array, candidates: Candidates, all_modes: bool) -> _Attempts:
    """Keeps those `waiting` that might lead to a new root, and to one that matters."""
    doubt = search.doubt
    # A cloud that is still wide has its centre anywhere, so a root within it counts as its own.
    offsets = candidates.points - search.roots.point[:, None]
    spread = xp.linalg.inv(candidates.roots + 1e-20 * xp.eye(offsets.shape[-1]))
    is_inside = squared_norm(matvec(spread, offsets)) < 2 + offsets.shape[-1]
    is_sound = (search.roots.doubt < _REJECTED)[:, None]
    is_apart = search.roots.apart(candidates.points) | search.roots.site.is_cornered[:, None]
    is_new = (is_apart & ~(is_inside & is_sound)).all(0)
    is_alike = candidates.unlikeness < 1
    matters = (doubt > _REJECTED) | (is_alike & ((doubt > _TYPICAL) | all_modes))
    waiting = waiting & is_new & matters
    # Each attempt leaves the later ones some room.
    room = xp.minimum(MOST_ROOTS // 2 + 2 * search.attempt + 4 * (doubt < _REJECTED), MOST_ROOTS)
    going = (waiting.any() | search.lead[1]) & (search.count < room)
    return search._replace(waiting=waiting, going=going)
