"""What a simulator's runs are like: how its rows relate, and whether its derivative is its slope.

This is read from simulations on a fixed key, never from the data, so it cannot affect coverage.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import stats

from rankest_jax._arrays import as_columns, is_traced, sobol_points
from rankest_jax._autodiff import frozen
from rankest_jax._blocking import ceil_div
from rankest_jax._keys import fixed_key, numbered_keys
from rankest_jax._types import Array, Numeric, Tree
lazy from rankest_jax.model import Model

# A trial simulates about `_VALUES` numbers at one of `_POINTS` values of θ, and again a step away.
_POINTS = 8
_VALUES = 2**14
_STEP = 0.002
_MOST_CHECKED_PARAMETERS = 50
_TOLERATED_SHARE = 0.1
# Without a derivative runs may be costly, and so only a few are made again.
_MOVED_RUNS = 8

# The tests of the rows see at most so much of the runs at each point.
_RUNS, _ROWS, _COLUMNS, _LAGS = 96, 256, 16, 12
_FEWEST_RUNS = 16
# In standard deviations. Hundreds of statistics are tested, and some are skewed.
_SIGNIFICANT = 7


@dataclasses.dataclass(frozen=True)
class Structure:
    """The defaults assume nothing."""

    varying: bool = True
    """Whether rows differ in distribution."""
    dependent: bool = True
    """Whether rows depend on those before them."""
    smooth: bool | None = None
    """Whether the derivative in θ is the slope. None if that must be found out at run time."""
    continuous: bool = False
    """Whether runs move smoothly with θ, so that without a derivative short differences serve."""

    @property
    def rows(self) -> str:
        return "series" if self.dependent else "independent" if self.varying else "iid"


def stated(rows: str | None) -> Structure:
    return Structure() if rows is None else Structure(rows == "independent", rows == "series")


def probe(model: Model, rows: str | None) -> Structure:
    """The structure of `model`, as far as it can be run now. `rows` is what the user stated."""
    known = stated(rows)
    # Under a plain `grad`, that leaves concrete values.
    model = model.unprobed()
    model = frozen(model) if is_traced(model) else model
    if is_traced(model):
        return known
    differentiable = _is_differentiable(model)
    runs = _runs_per_trial(model, differentiable)
    wanted = _RUNS if runs > 1 else _FEWEST_RUNS
    checks = model.box.size if model.box.size <= _MOST_CHECKED_PARAMETERS else 0
    rounds = max(checks, ceil_div(wanted, runs) if rows is None else 0)
    with jax.core.eval_context():
        trials = [_trial(model, np.int32(i), differentiable) for i in range(_POINTS * rounds)]
    trials = jax.device_get(trials)
    verdicts = np.array([trial[0] for trial in trials[: _POINTS * checks]])
    holds = bool(checks and _all_hold(verdicts))
    known = dataclasses.replace(known, smooth=holds and differentiable, continuous=holds)
    if rows is not None:
        return known

    def at_any_point(test: Callable[[np.ndarray], bool], part: int) -> bool:
        for point in range(_POINTS):
            runs = np.concatenate([trial[part] for trial in trials[point::_POINTS]])[:_RUNS]
            runs = runs[np.isfinite(runs).all((1, 2))]
            if len(runs) > 3 and runs.shape[1] > 1 and test(runs):
                return True
        return False

    varying, dependent = at_any_point(_rows_vary, 1), at_any_point(_rows_depend, 2)
    return dataclasses.replace(known, varying=varying, dependent=dependent)


def is_smooth(model: Model) -> bool | jax.Array:
    """`Structure.smooth`, by the same trials inside compiled code if need be."""
    if model.structure.smooth is not None:
        return model.structure.smooth
    if not _is_differentiable(model):
        return False
    indices = jnp.arange(_POINTS * model.box.size, dtype="int32")
    return _all_hold(jax.lax.map(lambda i: _trial(frozen(model), i, True)[0], indices))


def slope_explains(runs: jax.Array, slopes: jax.Array, usable: jax.Array, axes: Any) -> jax.Array:
    """Whether the derivatives at both ends of a short move account for what the move changes.

    Counts have derivative zero, and a chaotic map has one that holds over no useful distance.
    Rare jumps, such as those of JAX's gamma draws, leave the derivative a good guide.

    Args:
        runs, slopes: The values and their derivatives along the move, at its two ends.
        usable: False at values to leave out.
        axes: The axes to pool. The derivatives must hold at each place along the others.
    """
    change = runs[1] - runs[0]
    rounding = 4 * jnp.finfo(runs.dtype).eps * jnp.abs(runs).max(0)
    missed = jnp.maximum(jnp.abs(change - slopes.mean(0)) - rounding, 0)
    total = jnp.abs(change).sum(axes, where=usable)
    return (missed.sum(axes, where=usable) <= _TOLERATED_SHARE * total).all()


def _runs_per_trial(model: Model, differentiable: bool) -> int:
    runs = max(_VALUES // model.output.sample.size, 1)
    return (
        runs
        if differentiable
        else min(runs, ceil_div(_RUNS, min(model.box.size, _RUNS // _FEWEST_RUNS)))
    )


def _is_differentiable(model: Model) -> bool:
    """Callbacks and `custom_vjp` functions have no forward derivative, and only trying shows it."""

    def run(vector: jax.Array) -> jax.Array:
        return model.sample(fixed_key(), model.box.layout.unflatten(vector))

    if model.box.size > _MOST_CHECKED_PARAMETERS:
        return False
    try:
        jax.eval_shape(jax.jacfwd(run), model.stand_in)
    except TypeError, ValueError, NotImplementedError:
        return False
    return True


@jax.jit(static_argnames="differentiable")
def _trial(model: Tree, index: jax.Array, differentiable: bool) -> tuple[jax.Array, ...]:
    """Whether the slope holds and whether anything moved; rows from all over; the first rows."""
    box, count = model.box, _runs_per_trial(model, differentiable)
    points = box.near(0.5, jnp.asarray(sobol_points(64 * _POINTS, box.size)))
    if model.constraint is not None:
        points = points[jnp.argsort(~jax.vmap(model.allows)(box.from_unit(points)))]
    point = points[index % _POINTS]
    move = jnp.where(point < 0.5, _STEP, -_STEP) * (jnp.arange(box.size) == index // _POINTS)
    keys = numbered_keys(fixed_key(), index * count + jnp.arange(count))

    def simulate(at: jax.Array, wanted: Numeric = count) -> tuple[jax.Array, jax.Array]:
        theta, allowed = model.safe_theta(box.from_unit(at))
        runs = jax.vmap(as_columns)(model.runs(keys, theta, jnp.arange(count) < wanted)[0])
        return runs, allowed

    if differentiable:
        ends, slopes, allowed = jax.lax.map(
            lambda at: jax.jvp(simulate, (at,), (move,), has_aux=True),
            jnp.stack([point, point + move]),
        )
        runs = ends[0]
    else:
        jobs = point + jnp.array([[0], [0.5], [1]]) * move, jnp.array([count, *[_MOVED_RUNS] * 2])
        stages, allowed = jax.lax.map(lambda job: simulate(*job), jobs)
        runs, stages = stages[0], stages[:, :_MOVED_RUNS]
        ends, slopes = stages[::2], 2 * (stages[1:2] - stages[:1])
    finite = jnp.isfinite(ends).all((2, 3), keepdims=True) & allowed.all()
    # Columns, and the cells of a small data set, may each have units of their own.
    axes = 0 if count >= 512 else (0, 1)
    # A run that fails on one side only is a jump too.
    holds = slope_explains(ends, slopes, finite.all(0), axes) & (finite[0] == finite[1]).all()
    verdict = jnp.stack([holds, (finite[0] & (ends[0] != ends[1])).any()])
    runs = runs[:_RUNS, :, :: ceil_div(runs.shape[2], _COLUMNS)]
    return verdict, runs[:, :: ceil_div(runs.shape[1], _ROWS)], runs[:, :_ROWS]


def _all_hold(verdicts: Array) -> Tree:
    holds, moved = verdicts.reshape(-1, _POINTS, 2).T
    # A parameter that moved nothing may act through jumps too rare to have been seen.
    return holds.all() & moved.any(0).all()


def _scores(runs: np.ndarray) -> np.ndarray:
    """Each value's rank along axis 0, and its square, centred, as twice as many columns."""
    ranks = stats.rankdata(runs, axis=0) / (len(runs) + 1) - 0.5
    scores = np.concatenate([ranks, ranks**2], axis=-1)
    return scores - scores.mean(0)


def _rows_vary(runs: np.ndarray) -> bool:
    """Whether separate runs agree on which rows are high, or far out."""
    scores = _scores(runs.reshape(-1, runs.shape[2])).reshape(*runs.shape[:2], -1)
    scores = (scores - scores.mean(1, keepdims=True)).transpose(2, 0, 1)
    pairs = np.triu(scores @ scores.mT, 1)
    return bool((pairs.sum((1, 2)) > _SIGNIFICANT * np.sqrt((pairs**2).sum((1, 2))) + 1e-9).any())


def _rows_depend(runs: np.ndarray) -> bool:
    """Whether any column, or its square, is correlated with any at an earlier row."""
    scores = _scores(runs)
    # Dividing by the root of the sum of squares is valid if rows are independent.
    for lag in range(1, min(_LAGS + 1, runs.shape[1])):
        late, early = (
            part.reshape(-1, scores.shape[2]) for part in (scores[:, lag:], scores[:, :-lag])
        )
        if (np.abs(late.T @ early) > _SIGNIFICANT * np.sqrt(late.T**2 @ early**2) + 1e-9).any():
            return True
    return False
