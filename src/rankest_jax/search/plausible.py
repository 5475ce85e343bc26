"""Values of θ that spread as the error of the estimate does, with no prior.

Each is the θ at which one run, with its own key, gives the same score as the data (the implicit
bootstrap of Guerrier, Orso and Victoria-Feser). For a normal sample that is Student's distribution.
"""

from typing import NamedTuple

from rankest_jax._backend.algebra import matvec, squared_norm
from rankest_jax._backend.loops import loop
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.references._tests import Tests
from rankest_jax.search.linearisation import scored_at
from rankest_jax.simulation.streams import Stream

COUNT = 500
_STEPS = 8
# In standard errors: the longest step, and one so short that it needs no further run.
_LONGEST, _SETTLED = 4, 0.15


class _Matching(NamedTuple):
    points: Array
    steps: Numeric
    going: Array


def plausible_vectors(tests: Tests, centre: Array) -> Array:
    """`COUNT` of them, around the estimate `centre`."""
    runs, space = tests.runs, tests.space
    local, target = scored_at(tests, centre)
    inverse = xp.linalg.inv(local.factors[1][0])

    def gaps(indices: Array, points: Array, wanted: Array) -> Array:
        draws = runs.draw(Stream.MATCHES.numbers(indices)[None], space.vector(points)[None], wanted)
        values, usable = local.features.of_runs(draws.samples, draws.succeeded)
        return select(usable, target - local.split(local.whiten(values)).score, 0)

    def step(last: _Matching) -> _Matching:
        gap = runs.stream(gaps, 1, xp.arange(COUNT), last.points, last.going)[0]
        length = xp.sqrt(squared_norm(gap) / gap.shape[1])
        move = matvec(inverse, gap / xp.maximum(length / _LONGEST, 1)[:, None])
        points = _allowed(tests, last.points, move)
        return _Matching(points, last.steps + 1, (length > _SETTLED) & (last.steps + 1 < _STEPS))

    first = _Matching(centre + xp.zeros((COUNT, 1)), 0, xp.ones(COUNT, bool))
    return tests.model.box.coding.rounded(space.vector(loop(step, first).points))


def _allowed(tests: Tests, points: Array, moves: Array) -> Array:
    """After as much of each move as the bounds and the constraint allow."""
    shares = xp.asarray([1, 0.7, 0.4, 0.15, 0])[:, None, None]
    tried = xp.clip(points + shares * moves, *tests.space.box)
    if (feasible := tests.runs.feasible) is None:
        return tried[0]
    return tried[feasible(tried).argmax(0), xp.arange(len(points))]
