"""Minimising the smoothed rank itself, with Kiefer-Wolfowitz, SPSA or optax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import ranks
from rankest_jax._backend.algebra import fixed_noise, spread_points
from rankest_jax._backend.blocking import for_device
from rankest_jax._backend.keys import key_from_words
from rankest_jax._backend.loops import in_groups, loop
from rankest_jax._backend.namespace import is_on_host, on_host, rows_of, xp
from rankest_jax._backend.types import Array, Numeric, Tree
from rankest_jax.optimizers import Linearisation, Objective, Optimizer, Path, minimize
from rankest_jax.references._tests import Problem, Tests
from rankest_jax.search.linearisation import linearise
from rankest_jax.search.locate import locate
from rankest_jax.simulation.space import Space
from rankest_jax.simulation.streams import Stream

# Rough features may be blind to something, so the rank is also tried at points all over the box.
_TRIED, _TRIED_PER_PARAMETER = 24, 12
_ROUNDS, _LEADERS = 5, 4


class Optimum(NamedTuple):
    """Where an optimiser ended, in the coordinates of `Space`."""

    point: Array
    scale: Array
    """For each coordinate, a move that changes the smoothed rank noticeably."""
    is_found: Array
    converged: Array
    steps: Array
    path: Path


class _Tried(NamedTuple):
    path: Path
    rounds: Numeric
    going: Numeric


def objective(problem: Problem, tau: ranks.Tau | None) -> Objective:
    """The smoothed rank on the unit cube."""
    jit = problem.model.compiled.jit
    return Objective(
        value=lambda point: jit(_smoothed_rank)(problem, tau, point),
        feasible=(lambda point: jit(_is_allowed)(problem, point))
        if problem.model.is_constrained
        else None,
        tolerance=0.01 / problem.m,
        batch_size=for_device().traced_members,
        linearise=(lambda point: jit(_linearised)(problem, point)) if problem.is_score else None,
    )


def smoothed_ranks(tests: Tests, points: Array, tau: ranks.Tau | None) -> Array:
    vectors = tests.space.vector(points)
    return in_groups(lambda group: tests.smoothed_rank(group, tau), vectors, tests.at_once)


def best_starts(tests: Tests, tau: ranks.Tau | None) -> Path:
    """Points of the box, and the smoothed rank at each. Far from the data that is flat."""
    (low, high), size = tests.space.near(None), tests.model.box.size
    spread = low + (high - low) * spread_points(_TRIED + _TRIED_PER_PARAMETER * size, size)
    spread = tests.model.box.coding.folded(spread)
    first = xp.vstack([locate(tests.runs, tests.data, None, 0, 2).points, spread])
    noise = xp.asarray(fixed_noise().standard_normal((_ROUNDS, *first.shape)))

    def try_more(last: _Tried) -> _Tried:
        """Around the best few so far, at half the distance of the round before."""
        leaders = last.path.points[xp.argsort(last.path.values)[np.arange(len(first)) % _LEADERS]]
        nearby = xp.clip(leaders + 0.3 * 0.5**last.rounds * noise[last.rounds], *tests.space.box)
        points = xp.where(last.rounds == 0, first, nearby)
        fresh = Path(points, smoothed_ranks(tests, points, tau))
        both = jax.tree.map(lambda *parts: xp.concatenate(parts), fresh, last.path)
        kept = rows_of(both, slice(len(last.path.values)))
        return _Tried(kept, last.rounds + 1, last.rounds + 1 < _ROUNDS)

    blank = Path(xp.tile(first, (_ROUNDS, 1)), xp.full(_ROUNDS * len(first), xp.inf))
    return loop(try_more, _Tried(blank, 0, True)).path


def descend_rank(
    tests: Tests, optimizer: Optimizer, tau: ranks.Tau | None, start: Array, free: Array
) -> Optimum:
    """From `start`, moving only the coordinates that are `free`.

    The loop is compiled whole, unless Python must see each run: to make it, or to keep a budget.
    """
    space, problem, budget = tests.space, tests.problem, tests.runs.budget
    inputs = optimizer, problem, tau, space.to_unit(start), free
    if is_on_host() and (tests.model.python_simulator or np.isfinite(budget.limit)):

        def values(points: jax.Array) -> Array:
            with on_host():
                whole = np.where(free, np.asarray(points, float), inputs[3])
                return smoothed_ranks(tests, space.from_unit(whole), tau)

        state, path = _minimize(*inputs, values)
    else:
        state, path = tests.model.compiled.jit(_minimize, optimizer)(*inputs[1:])
        budget.is_counted = False

    point, scale, value, converged, steps, points, values = map(
        xp.asarray,
        (state.best_point, state.scale, state.best_value, state.converged, state.iteration, *path),
    )
    point, points = (xp.where(free, space.from_unit(part), start) for part in (point, points))
    scale = scale * (space.high - space.low)
    return Optimum(point, scale, xp.isfinite(value), converged, steps, Path(points, values))


def _minimize(
    optimizer: Optimizer,
    problem: Problem,
    tau: ranks.Tau | None,
    start: Array,
    free: Array,
    eager_values: Tree = None,
) -> Tree:
    whole = objective(problem, tau)
    held = Objective(
        value=lambda point: whole.value(jnp.where(free, point, start)),
        feasible=whole.feasible and (lambda point: whole.allows(jnp.where(free, point, start))),
        tolerance=whole.tolerance,
        batch_size=whole.batch_size,
        eager_values=eager_values,
    )
    key = jax.random.fold_in(key_from_words(problem.words), Stream.OPTIMIZER.numbers(0))
    return minimize(key, optimizer, held, start)


def _smoothed_rank(problem: Problem, tau: ranks.Tau | None, point: jax.Array) -> jax.Array:
    tests = Tests(problem)
    return smoothed_ranks(tests, tests.space.from_unit(point)[None], tau)[0]


def _is_allowed(problem: Problem, point: jax.Array) -> jax.Array:
    space = Space.of(problem.model.box)
    return problem.model.allows(space.vector(space.from_unit(point)))


def _linearised(problem: Problem, point: jax.Array) -> Linearisation:
    tests = Tests(problem)
    here = rows_of(linearise(tests, tests.space.from_unit(point)[None])[0], 0)
    return here._replace(jacobian=here.jacobian * (tests.space.high - tests.space.low))
