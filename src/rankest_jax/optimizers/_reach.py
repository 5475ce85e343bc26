"""How far a function of the point reaches within a set that is roughly an ellipsoid.

The search alternates two moves. It goes outward along the ellipsoid's ridge to the set's edge. Then
it measures which way that edge slopes, and moves sideways to where the set should reach further.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import optax

from rankest_jax._arrays import all_finite, search_noise
from rankest_jax._linalg import direction, times
from rankest_jax._types import Numeric
from rankest_jax.optimizers._least_squares import allowed_step

TOLERANCE = 0.01
"""An edge is located to this share of its distance from the start."""

# A smaller gain, as a share of that distance, does not earn another round.
_WORTH_A_ROUND = 0.02
_READINGS_PER_LINE, _ROUNDS, _FAILED_ROUNDS = 20, 12, 2
# In standard errors: how far outside the set a point may be and still stand for its edge.
_NEAR = 0.1
_LONGEST_MOVE = 0.3
# In standard errors: how far to each side the depth is read, and the longest move that follows.
_PROBE, _LONGEST_SIDEWAYS = 1.4, 2.2
# As a share of the ellipsoid's.
_LEAST_CURVATURE = 0.5
# Moves keep the height that they aim for so many times more firmly than the rest.
_FIRMNESS = 30


class Reading(NamedTuple):
    """What is known at one point. Moves are in standard errors after `triangle` is applied."""

    point: jax.Array
    height: jax.Array
    """The function to maximise."""
    slope: jax.Array
    triangle: jax.Array
    radius: jax.Array
    """The set's half-width along the slope, in standard errors."""
    depth: jax.Array
    """How far inside the set the point is, in the same units. It is negative outside."""
    score: jax.Array
    """Any other number. The search reports the highest that it meets."""

    @property
    def aim(self) -> tuple[jax.Array, jax.Array]:
        """The direction in which the height rises fastest, and its rise per standard error."""
        return direction(self.triangle, self.slope)


class _Line(NamedTuple):
    """A search along one line. Places on it are gains in height."""

    step: jax.Array
    place: jax.Array
    last_place: jax.Array
    last_depth: jax.Array
    inner: jax.Array
    outer: jax.Array
    edge: Reading
    score: jax.Array
    going: Numeric
    readings: Numeric


class _Round(NamedTuple):
    edge: Reading
    height: jax.Array
    met: Numeric
    """Whether any point that was read lay in the set."""
    score: jax.Array
    sideways: jax.Array
    promise: jax.Array
    """The gain in height that is expected after the move `sideways`."""
    failures: Numeric
    going: Numeric
    made: Numeric


@dataclasses.dataclass(frozen=True)
class Reach:
    read: Callable[[jax.Array], Reading]
    feasible: Callable[[jax.Array], jax.Array] | None
    weight: float
    """A squared move across the slope costs this share of one along it."""

    def highest(
        self, start: Reading, wanted: Numeric = True, enough: Numeric = jnp.inf
    ) -> tuple[jax.Array, jax.Array]:
        """The greatest height in the part of the set around `start`, and the greatest score.

        The height is −∞ if the set is not found there. Unless `wanted`, nothing is read: under
        `vmap`, a `cond` around the call would not save that work. The search ends early at a height
        of `enough`.
        """

        def advance(last: _Round) -> _Round:
            line = self._outward(last, last.height - start.height)
            height = last.edge.height + line.place
            tolerance = _WORTH_A_ROUND * (jnp.fmax(height, last.height) - start.height)
            improved = jnp.isfinite(line.edge.depth) & ((height > last.height) | (last.made == 0))
            edge = optax.tree.where(improved, line.edge, last.edge)
            failures = last.failures + (~improved | (height < last.height + tolerance))
            # Deep inside and yet stopped: a bound or the constraint ends the set.
            walled = jnp.isinf(line.outer) & (line.last_depth > 2 * _NEAR) & ~line.going
            going = ~walled & (failures < _FAILED_ROUNDS) & (last.made < _ROUNDS)
            going &= ~(improved & (height >= enough))
            sideways, promise, score = zero = 0 * last.sideways, 0 * last.promise, line.score
            if len(start.point) > 1:
                sideways, promise, score = jax.lax.cond(
                    going, lambda: self._sideways(edge, 2.0**-failures, last.made), lambda: zero
                )
            promise = jnp.where(line.going & jnp.isinf(line.outer), line.place, promise)
            return _Round(
                edge,
                jnp.where(improved, height, last.height),
                last.met | improved,
                jnp.fmax(line.score, score),
                sideways,
                promise,
                failures,
                going & (promise > tolerance),
                last.made + 1,
            )

        promise = start.radius * start.aim[1]
        still = 0 * start.point
        first = _Round(start, start.height, False, start.score, still, promise, 0, wanted, 0)
        last = jax.lax.while_loop(lambda last: last.going, advance, first)
        return jnp.where(last.met, last.height, -jnp.inf), last.score

    def _move(self, base: Reading, wanted: jax.Array, radius: float) -> jax.Array:
        """The allowed step that comes closest to `wanted`, which is in standard errors."""
        aim = base.aim[0]
        # The common factor keeps a flat direction from being taken for a missing one.
        metric = 30 * (jnp.eye(len(aim)) + _FIRMNESS * jnp.outer(aim, aim))
        system = times(metric, wanted), times(metric, base.triangle)
        return allowed_step(*system, base.point, radius, self.feasible)

    def _outward(self, last: _Round, travelled: jax.Array) -> _Line:
        """A safeguarded secant search for the edge, along the ridge."""
        base, from_inside = last.edge, last.made == 0
        aim, error = base.aim

        def step_to(place: jax.Array) -> tuple[jax.Array, jax.Array]:
            step = self._move(base, last.sideways + aim * place / (error + 1e-30), 1)
            return step, times(base.slope, step)

        def advance(line: _Line) -> _Line:
            here = self.read(jnp.clip(base.point + line.step, 0, 1))
            inside = here.depth >= 0
            inner = jnp.where(inside, line.place, line.inner)
            outer = jnp.where(inside, line.outer, line.place)
            fall = (line.last_depth - here.depth) / (line.place - line.last_place) * error
            move = here.depth * error / jnp.where(jnp.isfinite(fall), jnp.maximum(fall, 0.2), 1)
            # Only a point outside can end the search, since with ties the depth levels off at 0.
            # Where it is flat, the search doubles its range.
            distance = travelled + line.place
            least = jnp.where(fall < 0.2, 1, 1.5 * TOLERANCE) * distance
            onward = jnp.maximum(move + TOLERANCE / 2 * distance, least)
            wanted = line.place + jnp.where(inside, onward, move)
            # Unless the line began inside the set, it may miss the set altogether.
            missed = ~from_inside & (inner == 0) & ~(wanted > 0)
            # Far outside, or where the depth jumps, the secant is no guide.
            guided = (wanted > inner) & (wanted < outer) & (here.depth > -2 * base.radius)
            guided &= (line.readings < 4) | (line.readings % 2 == 1)
            wanted = jnp.where(guided | jnp.isinf(outer), wanted, (inner + outer) / 2)
            step, place = step_to(jnp.where(missed, 0, wanted))
            going = ~missed & (jnp.abs(place - line.place) > TOLERANCE * (travelled + place))
            edge = optax.tree.where((here.depth > -_NEAR) & all_finite(here), here, line.edge)
            score = jnp.fmax(line.score, here.score)
            return _Line(
                step,
                place,
                line.place,
                here.depth,
                inner,
                outer,
                edge,
                score,
                going,
                line.readings + 1,
            )

        zero = jnp.zeros_like(error)
        depth = jnp.where(from_inside, base.radius, jnp.nan)
        outer, no_edge = zero + jnp.inf, base._replace(depth=zero - jnp.inf)
        line = _Line(*step_to(last.promise), zero, depth, zero, outer, no_edge, last.score, True, 0)
        return jax.lax.while_loop(
            lambda line: line.going & (line.readings < _READINGS_PER_LINE), advance, line
        )

    def _sideways(self, edge: Reading, trust: Numeric, turn: Numeric) -> tuple[jax.Array, ...]:
        """A move at the same height to a deeper point, the gain it promises, and the best score.

        The depth is read to both sides along each axis across the slope, and a parabola is fitted
        on each. The axes change with `turn`, since the depth is often neither smooth nor concave.
        """
        (aim, error), size = edge.aim, len(edge.point)
        mixed = jnp.asarray(search_noise().standard_normal((_ROUNDS + 1, size, size)), float)[turn]
        across = jnp.linalg.qr(mixed.at[:, 0].set(aim))[0][:, 1:].T

        def measure(wanted: jax.Array) -> tuple[jax.Array, ...]:
            step = self._move(edge, wanted, _LONGEST_MOVE)
            here = self.read(jnp.clip(edge.point + step, 0, 1))
            change = jnp.nan_to_num(jnp.maximum(here.depth - edge.depth, -edge.radius))
            return times(edge.triangle, step), change, here.score

        moves, changes, scores = jax.lax.map(
            measure, _PROBE * trust * jnp.vstack([across, -across])
        )
        # A bound or the constraint may have cut a move short.
        ahead, behind = jnp.abs((moves.reshape(2, -1, size) * across).sum(2)) + 1e-3 * trust
        rise, fall = changes[: size - 1] / ahead, -changes[size - 1 :] / behind
        least = _LEAST_CURVATURE * self.weight / edge.radius
        curvature = jnp.maximum(2 * (fall - rise) / (ahead + behind), least)
        slope = (rise * behind + fall * ahead) / (ahead + behind)

        wanted = slope / curvature
        wanted /= jnp.maximum(jnp.linalg.norm(wanted) / (_LONGEST_SIDEWAYS * trust), 1)
        move = times(edge.triangle, self._move(edge, times(wanted, across), _LONGEST_MOVE))
        made = times(across, move)
        gain = (made * (slope - curvature * made / 2)).sum()
        # After a failure, or where the parabolas promise less, a move that was read is safer.
        take_read = (changes.max() > gain) | ((trust < 1) & (changes.max() > gain / 3))
        move, gain = optax.tree.where(
            take_read, (moves[changes.argmax()], changes.max()), (move, gain)
        )
        return move, jnp.clip(gain + edge.depth, 0, edge.radius) * error, scores.max()
