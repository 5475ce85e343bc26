"""The best step for a linear model of a residual, within a box and a constraint."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rankest_jax._backend.algebra import finite, fixed_noise, matvec, ridge_qr, squared_norm
from rankest_jax._backend.loops import loop
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array, Numeric

type Feasible = Callable[[Array], Array]
"""From points, along any leading axes, to whether each meets the constraint."""

_SLIDES, _CANDIDATES = 8, 64


class _ActiveSet(NamedTuple):
    step: Array
    held: Array
    """The coordinates that stay at a bound."""
    count: Numeric
    going: Array


class _Slide(NamedTuple):
    step: Array
    count: Numeric
    going: Array


def gain(residual: Array, jacobian: Array, step: Array) -> Array:
    """‖r‖² − ‖r − Jδ‖² for a step δ."""
    moved = matvec(jacobian, step)
    return xp.vecdot(moved, 2 * residual - moved)


def boxed_step(residual: Array, jacobian: Array, low: Array, high: Array) -> Array:
    """The δ with the least ‖r − Jδ‖ between `low` ≤ 0 and `high` ≥ 0, by an active set."""
    residual, jacobian = finite(residual), finite(jacobian)

    def improve(last: _ActiveSet) -> _ActiveSet:
        basis, r_factor = ridge_qr(jacobian * ~last.held[:, None])
        rest = residual - matvec(jacobian, last.step * last.held)
        free = xp.linalg.solve(r_factor, basis.mT @ rest[..., None])[..., 0]
        target = xp.where(last.held, last.step, free)
        limit = xp.clip(target, low, high)
        outside = limit != target
        shares = xp.where(outside, (limit - last.step) / (target - last.step + ~outside), 1)
        share = shares.min(1, keepdims=True)
        stopped = outside & (shares == share)
        step = xp.where(stopped, limit, last.step + share * (target - last.step))

        pull = matvec(jacobian.mT, residual - matvec(jacobian, step))
        may_free = last.held & (low < high) & ~outside.any(1, keepdims=True)
        inward = xp.where(may_free, xp.where(step <= low, pull, -pull), 0)
        freed = (inward > 0) & (inward == inward.max(1, keepdims=True))
        going = (stopped | freed).any(1) & (last.count < 3 * step.shape[1])
        return _ActiveSet(step, (last.held | stopped) & ~freed, last.count + 1, going)

    start = _ActiveSet(xp.zeros(low.shape), low >= high, 0, xp.ones(len(low), bool))
    return loop(improve, start).step


def allowed_step(
    residual: Array,
    jacobian: Array,
    point: Array,
    box: tuple[Array, Array],
    feasible: Feasible | None,
) -> Array:
    """The best step from `point` that ends within `box` and is feasible."""
    low, high = xp.minimum(box[0] - point, 0), xp.maximum(box[1] - point, 0)
    wanted = boxed_step(residual, jacobian, low, high)
    if feasible is None:
        return wanted

    # A constraint only says yes or no, so a random search slides along its edge.
    is_blocked, r_factor = ~feasible(point + wanted), ridge_qr(jacobian)[1]
    shape = (
        xp.linalg.inv(r_factor).mT * squared_norm(matvec(r_factor, wanted))[:, None, None] ** 0.5
    )
    lengths = np.geomspace(1, 0.003, _CANDIDATES)[:, None]
    noise = xp.asarray(fixed_noise().standard_normal((_SLIDES, _CANDIDATES, point.shape[1])))

    def slide(last: _Slide) -> _Slide:
        here = last.step[:, None]
        moves = [
            0 * here,
            lengths * (wanted[:, None] - here),
            lengths * (noise[last.count] @ shape),
        ]
        tried = xp.clip(here + xp.concatenate(moves, 1), low[:, None], high[:, None])
        merit = gain(residual[:, None], jacobian[:, None], tried)
        best = xp.where(feasible(point[:, None] + tried), merit, -xp.inf).argmax(1)
        going = is_blocked & (last.count + 1 < _SLIDES)
        return _Slide(tried[xp.arange(len(best)), best], last.count + 1, going)

    return select(is_blocked, loop(slide, _Slide(0 * wanted, 0, is_blocked)).step, wanted)
