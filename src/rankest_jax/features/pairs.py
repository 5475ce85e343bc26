"""Pairs of runs on a common key, to either side of θ along each of p axes.

Their differences give every slope that the library uses, whether the simulator is smooth, counts,
or is chaotic. An axis is a row of a matrix, in the coordinates of `Space`.
"""

from typing import NamedTuple, Self

from rankest_jax._backend.algebra import squared_norm
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array
from rankest_jax.simulation.runs import Runs

LONGEST = 0.25
"""The longest step, as a share of the box."""
# A side that the constraint forbids is tried at these shares of its length.
_SHARES = (1, 0.5, 0.25, 0.06, 0)


class Sides(NamedTuple):
    vectors: Array
    """(members, axes, 2, p): θ behind and ahead."""
    reach: Array
    """(members, axes, 2): how far along the axis each side lies. Bounds make it less than 1."""

    @classmethod
    def of(cls, runs: Runs, points: Array, axes: Array) -> Self:
        low, high = runs.space.box
        moves, here = xp.stack([-axes, axes], 2), points[:, None, None]
        room = xp.where(moves > 0, high - here, here - low)
        is_short = abs(moves) > room
        reach = xp.where(is_short, room / xp.where(is_short, abs(moves), 1), 1).min(-1).clip(0)
        # In a corner both sides may be blocked. The pair then moves inward as a whole.
        is_cornered = reach.sum(-1) < 0.5
        inward = xp.clip(here, low + abs(moves), high - abs(moves))
        here, reach = select(is_cornered, (inward, 1.0), (here, reach))
        if feasible := runs.feasible:
            shares = xp.asarray(_SHARES)
            tried = here[..., None, :] + shares[:, None] * (reach[..., None] * moves)[..., None, :]
            reach = reach * (feasible(frozen(tried)) * shares).max(-1)
        return cls(runs.space.vector(here + reach[..., None] * moves), reach)

    @property
    def spans(self) -> Array:
        return self.reach.sum(-1)


def lone_steps(axes: Array) -> Array:
    """How far each parameter may move by itself and stay within the axes."""
    return squared_norm(xp.linalg.inv(axes)) ** -0.5


def rounded_axes(axes: Array) -> Array:
    """`axes` on a grid that is fine beside them, so that they stay put under a small change of θ.

    A test is then differentiable with its steps held fixed.
    """
    axes = frozen(axes)
    grid = xp.exp2(xp.floor(xp.log2(lone_steps(axes) / (4 * axes.shape[-1] ** 0.5))))[:, None]
    return xp.round(axes / grid) * grid
