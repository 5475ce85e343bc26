"""The coordinates in which tests take steps and searches move.

A *vector* is a flat θ. A *point* is the same after a logarithm where the range calls for one, in
units of the range. It is not shifted, so that in float32 it resolves θ as finely as a vector does,
however wide the bounds are.
"""

import math
from typing import NamedTuple, Self

from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.namespace import working_type, xp
from rankest_jax._backend.types import Array
from rankest_jax.simulation.box import Box

# A positive range that spans this factor or more is searched in logarithms.
_LOG_RATIO = 100
# With one infinite bound, the distance from the other is searched in logarithms, between 1/`_FAR`
# and `_FAR`. With two, asinh θ is searched. No start may shape this, as the rank depends on it.
_FAR = 1e12
# In those logarithms, the unit that stands in for the range.
_OPEN_UNIT = 6


class Space(NamedTuple):
    low: Array
    """The bounds, as points."""
    high: Array
    unit: Array
    sign: Array
    """1 or −1 where the logarithm of the distance from `anchor` is taken, and otherwise 0."""
    anchor: Array
    is_line: Array
    """Where both bounds are infinite."""
    limits: Array
    """The least and the greatest vector: just inside the bounds, at the working precision."""
    is_circle: Array
    """Where a unit is one turn. The bounds then lie some turns away."""

    @classmethod
    def of(cls, box: Box) -> Self:
        low, high = xp.asarray(box.low, float), xp.asarray(box.high, float)
        upward, downward = xp.isinf(high), xp.isinf(low)
        is_open, is_line = upward | downward, upward & downward
        is_wide = ~is_open & (low > 0) & (high >= _LOG_RATIO * (1 - 1e-6) * low)
        sign = 1.0 * (is_wide | upward) - downward
        anchor = xp.where(is_line | ~is_open, 0, xp.where(upward, low, high))
        ends = xp.stack([low, high])
        warped = xp.where(is_wide, xp.log(xp.where(is_wide, ends, 1)), ends)
        warped = xp.where(is_open, math.log(_FAR) * xp.asarray([[-1], [1]]), warped)
        unit = xp.where(is_open, _OPEN_UNIT, warped[1] - warped[0])
        periods = xp.asarray(box.coding.circles[1])
        unit = xp.where(periods > 0, periods, unit)
        rounded = frozen(ends).astype(working_type())
        limits = xp.nextafter(rounded, rounded[::-1]).astype(float)
        return cls(
            warped[0] / unit, warped[1] / unit, unit, sign, anchor, is_line, limits, periods > 0
        )

    @property
    def box(self) -> tuple[Array, Array]:
        return self.low, self.high

    def holding(self, is_held: Array, points: Array) -> tuple[Array, Array]:
        """The box, with those coordinates held where the `points` have them."""
        return xp.where(is_held, points, self.low), xp.where(is_held, points, self.high)

    def point(self, vector: Array) -> Array:
        distance = xp.where(self.sign == 0, 1, xp.maximum(abs(vector - self.anchor), 1e-37))
        plain = xp.where(self.is_line, xp.arcsinh(vector), vector)
        point = xp.where(self.sign == 0, plain, self.sign * xp.log(distance)) / self.unit
        return point + frozen(xp.clip(point, self.low, self.high) - point)

    def vector(self, point: Array) -> Array:
        warped = point * self.unit
        plain = xp.where(self.is_line, xp.sinh(warped * self.is_line), warped)
        vector = xp.where(
            self.sign == 0, plain, self.anchor + self.sign * xp.exp(self.sign * warped)
        )
        # Rounding must not carry θ past a bound, nor may undoing it cost the slope there.
        rounded = xp.clip(frozen(vector), *self.limits).astype(working_type())
        return rounded + (vector - frozen(vector))

    def stretch(self, vector: Array) -> Array:
        """How fast each entry of θ changes with its coordinate."""
        plain = xp.where(self.is_line, xp.hypot(1, vector), 1)
        return self.unit * xp.where(self.sign == 0, plain, abs(vector - self.anchor))

    def to_unit(self, point: Array) -> Array:
        """The same place in the unit cube, where the public optimisers work."""
        return (point - self.low) / (self.high - self.low)

    def from_unit(self, share: Array) -> Array:
        return self.low * (1 - share) + self.high * share

    def near(self, centre: Array | None) -> tuple[Array, Array]:
        """The box, cut down to one unit around `centre` along each circle or infinite range."""
        middle = (self.low + self.high) / 2 if centre is None else centre
        is_open = self.high - self.low > 2
        low = xp.where(is_open, xp.maximum(middle - 0.5, self.low), self.low)
        return low, xp.where(is_open, xp.minimum(middle + 0.5, self.high), self.high)

    def nearest(self, points: Array, centre: Array | None = None) -> Array:
        """The same θ, with each angle within half a turn of `centre`, or else on its circle."""
        centre = (self.low + self.high) / 2 if centre is None else centre
        return points - xp.where(self.is_circle, xp.floor(points - centre + 0.5), 0)
