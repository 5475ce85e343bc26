"""The roots of the simulated score from several starts, and the choice among them."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import optax

from rankest_jax import optimizers, ranks
from rankest_jax._linalg import times
from rankest_jax._types import Key, Numeric
from rankest_jax.inference._linearisation import Site
from rankest_jax.optimizers import Objective, Optimizer, Path, State
from rankest_jax.optimizers._evolution import separated_best
from rankest_jax.optimizers._gauss_newton import Memory

_STARTS, _MOST_RUNS = 6, 12
# A place that the scan finds at most so many times as unlike the data may be another mode.
_RIVAL = 2.5
# Oddness is −log p. No further start is tried below the first, and all are above the second.
_TYPICAL, _REJECTED = -math.log(0.2), -math.log(0.01)
_UNCONVERGED_PENALTY, _BOUND_PENALTY = 2, 1
# A start this close to a root, in squared standard errors and in the cube, would find it again.
_SAME_ROOT, _SAME_PLACE = 16, 0.1
_INWARD = 0.2


class Roots(NamedTuple):
    """Where each run ended. Rows after the last run have an infinite misfit."""

    points: jax.Array
    triangles: jax.Array
    """The R of each Jacobian."""
    misfits: jax.Array
    """The data's K + M."""


class _Runs(NamedTuple):
    starts: jax.Array
    waiting: jax.Array
    """The starts that may still give a better root."""
    rivals: jax.Array
    """Those that may lie in another mode."""
    retried: Numeric
    least: jax.Array
    best: tuple[State, Path]
    roots: Roots
    made: Numeric


def find_roots(
    key: Key,
    optimizer: Optimizer,
    objective: Objective,
    init: jax.Array | None,
    scanned: Path | None,
    all_modes: bool,
) -> tuple[State, Path, Roots]:
    """The run that ends where the data looks most typical, since a root alone may be a false one.

    With an `init`, it is the run from there. `all_modes` adds runs, which never change the choice.
    """

    def run(start: jax.Array) -> tuple[State, Path]:
        return optimizers.minimize(key, optimizer, objective, start)

    def advance(runs: _Runs) -> _Runs:
        choosing = runs.waiting.any()
        index = jnp.where(choosing, runs.waiting.argmax(), runs.rivals.argmax())
        state, _ = ended = run(runs.starts[index])
        site, point = Memory.of(objective, state).best.context, state.best_point
        defined = jnp.isfinite(state.best_value)
        oddness = jnp.where(defined, _oddness(site), jnp.inf)
        oddness += _UNCONVERGED_PENALTY * ~state.converged
        offsets = runs.starts - jnp.stack([point, runs.starts[index]])[:, None]
        from_root, from_start = (times(offsets, site.context.jacobian.T) ** 2).sum(2) > _SAME_ROOT
        apart = from_root | (oddness > _REJECTED)
        elsewhere = jnp.abs(offsets[0]).max(1) > _SAME_PLACE

        # The slope often vanishes at a bound, as for a spread of 0, so a root there is tried again.
        inward = jnp.where(point <= 0, _INWARD, jnp.where(point >= 1, -_INWARD, 0))
        retry = choosing & inward.any() & ~runs.retried & objective.allows(point + inward)
        waiting = runs.waiting & (apart | elsewhere) & (jnp.fmin(oddness, runs.least) > _TYPICAL)
        oddness += _BOUND_PENALTY * inward.any()
        better = choosing & ((oddness < runs.least) | (runs.made == 0))
        misfit = jnp.where(defined, (site.observed**2).sum(), jnp.inf)
        root = Roots(point, site.context.triangle, misfit)
        return _Runs(
            runs.starts.at[index].set(point + inward),
            waiting.at[index].set(retry),
            (runs.rivals & apart & from_start).at[index].set(False),
            runs.retried | retry,
            jnp.where(better, oddness, runs.least),
            optax.tree.where(better, ended, runs.best),
            jax.tree.map(lambda rows, row: rows.at[runs.made].set(row), runs.roots, root),
            runs.made + 1,
        )

    starts = separated_best(scanned, _STARTS) if init is None and scanned else jnp.array([init])
    waiting = jnp.ones(len(starts), bool)
    rivals = ~waiting
    if all_modes and scanned:
        order = scanned.values.argsort()
        starts = jnp.vstack([starts, scanned.points[order]])
        waiting = jnp.pad(waiting, (0, len(order)))
        rivals = jnp.append(rivals, scanned.values[order] <= _RIVAL * scanned.values.min())

    blank = optax.tree.zeros_like(jax.eval_shape(run, starts[0]))
    rows = (
        blank[0].point,
        Memory.of(objective, blank[0]).best.context.context.triangle,
        jnp.array(jnp.inf, float),
    )
    roots = Roots(*(jnp.broadcast_to(row, (_MOST_RUNS, *row.shape)) for row in rows))
    runs = jax.lax.while_loop(
        lambda runs: (runs.waiting | runs.rivals).any() & (runs.made < _MOST_RUNS),
        advance,
        _Runs(starts, waiting, rivals, init is not None, rows[2], blank, roots, 0),
    )
    return *runs.best, runs.roots


def _oddness(site: Site) -> jax.Array:
    """−log of the p-value of the data's K + M among the extras'. It keeps rising past them all."""
    context = site.context
    distances = jnp.append((site.observed**2).sum(), context.left_out((context.extras**2).sum(1)))
    valid = jnp.append(True, context.usable)
    above = valid.sum() * (1 - ranks.smoothed_rank(distances, valid=valid))
    return jnp.log(valid.sum() * jnp.where(above > 1, 1 / above, 2 - above))
