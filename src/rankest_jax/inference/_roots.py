"""The root of the simulated score: what Gauss-Newton needs, and the choice among several starts."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rankest_jax import optimizers, ranks
from rankest_jax._linalg import inverse_root, times
from rankest_jax.inference._problem import Problem
from rankest_jax.optimizers import Linearisation, Objective, Optimizer, Path, State
from rankest_jax.optimizers._evolution import separated_best
from rankest_jax.references._simulated_score import Context

_STARTS, _MOST_RUNS = 6, 12
# A place that the scan finds at most so many times as unlike the data may be another mode.
_RIVAL = 2.5
# Oddness is −log p. No further start is tried below the first, and all are above the second.
_TYPICAL, _REJECTED = -math.log(0.2), -math.log(0.01)
_UNCONVERGED_PENALTY, _BOUND_PENALTY = 2, 1
# A start this close to a root, in squared standard errors and in the cube, would find it again.
_SAME_ROOT, _SAME_PLACE = 16, 0.1
_INWARD = 0.2
# Beyond so many squared standard errors, a linear model misses about this share of a feature's gap.
_FAR, _CURVATURE = 50, 0.4


class Site(NamedTuple):
    """The context of a `Linearisation`: the score at one θ, before it is damped."""

    context: Context
    observed: jax.Array
    """The data's g."""
    damper: jax.Array


def with_linearisation(problem: Problem, objective: Objective) -> Objective:
    """`objective`, with what Gauss-Newton needs."""
    model, pilot = problem.model, problem.pilot

    @jax.jit
    def linearise(point: jax.Array) -> Linearisation:
        context = problem.context(model.box.from_unit(point))
        features = context.features(problem.data)
        observed, damper = context.whiten(features), _damper(context, features)
        # The extras stand in for the alternatives, which saves simulating those at every step.
        values = context.value(context.split(jnp.vstack([observed, context.extras])))
        return Linearisation(
            residual=times(damper, observed),
            jacobian=times(damper, context.jacobian),
            value=ranks.smoothed_rank(values, valid=jnp.append(True, context.usable)),
            exact=jnp.asarray(pilot.smooth),
            context=Site(context, observed, damper),
        )

    def residual(here: Linearisation, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        (context, _, damper), runs = here.context, pilot.whole_batches(1)
        values, usable = pilot.summaries(context.features, model.box.from_unit(point), runs)
        paired = (usable & context.usable[:runs])[:, None]
        changes = times(context.whiten(values) - context.extras[:runs], damper.T)
        noise = changes.var(0, where=paired).sum() / paired.sum()
        return here.residual - changes.mean(0, where=paired), noise

    return dataclasses.replace(objective, linearise=linearise, residual=residual)


def _damper(context: Context, features: jax.Array) -> jax.Array:
    """A further whitening, for the error of the linear model. At a root it changes nothing.

    Some combinations of features hardly vary at one θ, so g weighs them heavily. Far from the data
    they show only curvature, and would drown the direction in which θ should move.
    """
    parts = context.split(context.whiten(features))
    far = jnp.minimum((parts.score**2).sum(), context.excess(parts.misfit))
    gap = jnp.abs((features - context.mean) / context.spread)
    typical_gap = jnp.expm1(jnp.log1p(gap).mean())
    error = _CURVATURE * typical_gap * context.whitener * context.spread
    return inverse_root(jnp.eye(len(error)) + far / (far + _FAR) * times(error, error.T))


class Roots(NamedTuple):
    """Where each run ended. Rows after the last run have an infinite misfit."""

    points: jax.Array
    jacobians: jax.Array
    misfits: jax.Array
    """The data's K + M."""


class _Runs(NamedTuple):
    starts: jax.Array
    waiting: jax.Array
    """The starts that may still give a better root."""
    rivals: jax.Array
    """Those that may lie in another mode."""
    retried: Any
    least: jax.Array
    best: tuple[State, Path]
    roots: Roots
    made: Any


def find_roots(
    key: jax.Array,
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
        site, point = state.memory.best.context, state.best_point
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
        better = choosing & ((oddness < runs.least) | jnp.isinf(runs.least))
        misfit = jnp.where(defined, (site.observed**2).sum(), jnp.inf)
        root = Roots(point, site.context.jacobian, misfit)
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
    rows = (blank[0].point, blank[0].memory.best.jacobian, jnp.array(jnp.inf, float))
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
    return (
        jnp.log(valid.sum()) - jnp.log(jnp.maximum(above, 1)) + jnp.log(jnp.maximum(2 - above, 1))
    )
