"""Moves towards an end and across it, in standard errors, within the bounds and the constraint."""

from typing import NamedTuple, Self

from rankest_jax._backend.algebra import finite, matvec, normalised
from rankest_jax._backend.least_squares import allowed_step
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.references._aiming import Aim, aims_at
from rankest_jax.simulation.runs import Runs

# A move keeps the height that it aims for so many times more firmly than the rest.
_FIRMNESS = 10
# As a share of the box.
_LONGEST_MOVE = 0.4


class Frame(NamedTuple):
    """The geometry at a point. Scores and moves are in standard errors, after `r_factor`."""

    point: Array
    r_factor: Array
    aim: Aim
    slope: Array
    """Of the height."""

    @classmethod
    def of(cls, point: Array, r_factor: Array, slope: Array) -> Self:
        return cls(point, r_factor, aims_at(r_factor, [slope])[0], finite(slope))

    @property
    def stride(self) -> Array:
        """The height's standard error, or less where that would cross much of the box."""
        return xp.minimum(self.aim.error, _LONGEST_MOVE / 3 * normalised(self.slope)[1])

    def moved(self, runs: Runs, wanted: Array) -> Array:
        """The allowed points that come closest to each of the (members, moves, p) `wanted`."""
        members, count, size = wanted.shape
        along = self.aim.direction
        direction, length = normalised(self.slope)
        # Where a bound stops the other parameters, the height has only this standard error left.
        alone = length / normalised(matvec(self.r_factor, direction))[1]
        firmness = _FIRMNESS * xp.clip(self.aim.error / (alone + 1e-30), 1, 300)[:, None, None]
        # The common factor keeps a flat direction from being taken for a missing one.
        metric = 30 * (xp.eye(size) + firmness * along[:, None] * along[..., None])
        point, system = (xp.repeat(part, count, 0) for part in (self.point, metric @ self.r_factor))
        low = xp.maximum(runs.space.low, point - _LONGEST_MOVE)
        high = xp.minimum(runs.space.high, point + _LONGEST_MOVE)
        residual = (wanted @ metric).reshape(-1, size)
        step = allowed_step(residual, system, point, (low, high), runs.feasible)
        return xp.clip(point + step, low, high).reshape(members, count, size)

    def rise(self, height: Array) -> Array:
        """The move along the ridge that gains this height."""
        return self.aim.direction * (height / (self.aim.error + 1e-30))[:, None]
