"""Gauss-Newton steps in a trust region, towards a root of the score."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from rankest_jax._backend.algebra import finite, matvec, normalised, squared_norm
from rankest_jax._backend.keys import as_key
from rankest_jax._backend.least_squares import Feasible, allowed_step, gain
from rankest_jax._backend.namespace import finite_members, in_jax, rows_of, select, xp
from rankest_jax._backend.types import Array, ArrayLike, Key, Numeric
from rankest_jax.optimizers._loop import Optimizer, State
from rankest_jax.optimizers._objective import Linearisation, Objective

NEEDS_LINEARISATION = (
    "optimizers.gauss_newton() needs references.simulated_score(), the default. With another "
    "reference use optimizers.spsa(), optimizers.kiefer_wolfowitz() or optimizers.gradient()."
)

TOLERANCE = 1e-4
"""A gain is the squared distance to the root, in standard errors. Below this it is reached."""

_FIRST_RADIUS = 0.25
# Where runs jump, the gain levels off at their noise. So the tolerance widens by this factor with
# each step near the root that fails to halve the gain, up to so much for each parameter.
_WIDENING, _NEAR = 30, 1.0
# Two steps keep their course if their cosine exceeds this.
_STEADY = 0.5
# In standard errors: a root that is closer than this to where nothing is defined is at that edge.
_EDGE = 0.3


class Progress(NamedTuple):
    """Of several searches at once."""

    point: Array
    """Where the next step starts."""
    best_point: Array
    """The last point at which the linearisation was defined."""
    radius: Array
    """The most that a step may change a coordinate."""
    direction: Array
    """The last step, before its relaxation."""
    relaxation: Array
    length: Array
    """That of the last step in standard errors, or NaN before the first."""
    least_gain: Array
    stalls: Array
    converged: Array

    @classmethod
    def at(cls, points: Array) -> Self:
        one = xp.ones(len(points))
        return cls(
            point=points,
            best_point=points,
            radius=_FIRST_RADIUS * one,
            direction=0 * points,
            relaxation=one,
            length=xp.nan * one,
            least_gain=xp.inf * one,
            stalls=0 * one,
            converged=one < 0,
        )


def advance(
    last: Progress,
    here: Linearisation,
    box: tuple[Array, Array],
    feasible: Feasible | None,
    tolerance: Numeric,
) -> tuple[Progress, Array]:
    """One step from the linearisations at `last.point`, and whether each of those was defined."""
    defined = finite_members(here.residual, here.jacobian, here.value)
    residual, jacobian, point = finite(here.residual), finite(here.jacobian), last.point
    low = xp.maximum(box[0], point - last.radius[:, None])
    high = xp.minimum(box[1], point + last.radius[:, None])
    direction = allowed_step(residual, jacobian, point, (low, high), feasible)
    promised, near = gain(residual, jacobian, direction), _NEAR * point.shape[1]
    earlier, later = matvec(jacobian, last.direction), matvec(jacobian, direction)
    # Steps that keep their course follow a score that has levelled off, and not its noise.
    is_steady = xp.vecdot(normalised(earlier)[0], normalised(later)[0]) > _STEADY
    stalls = last.stalls + ((promised > last.least_gain / 2) & (promised < 4 * near) & ~is_steady)

    # The weights move with the point, so plain steps overshoot or fall short by a steady factor.
    # Two in a row reveal it, as in Barzilai and Borwein's method.
    left = xp.vecdot(earlier, later) / (squared_norm(earlier) + 1e-20)
    relaxation = xp.clip(last.relaxation / xp.maximum(1 - left, 0.5), 0.3, 2)
    relaxed = point + relaxation[:, None] * direction
    is_allowed = ((low <= relaxed) & (relaxed <= high)).all(1) & (feasible or _anywhere)(relaxed)
    relaxation = xp.where(is_allowed, relaxation, 1)
    step = relaxation[:, None] * direction

    longest = abs(step).max(1)
    onward = Progress(
        point=xp.clip(point + step, *box),
        best_point=point,
        radius=xp.where(left < -0.7, longest / 2, xp.maximum(last.radius, 2 * longest)),
        direction=direction,
        relaxation=relaxation,
        length=relaxation * xp.sqrt(squared_norm(later)),
        least_gain=xp.minimum(promised, last.least_gain),
        stalls=stalls,
        converged=promised < xp.minimum(tolerance * _WIDENING ** xp.minimum(stalls, 9), near),
    )
    return select(defined, onward, _retreat(last)), defined


def _anywhere(points: Array) -> bool:
    return True


def _retreat(last: Progress) -> Progress:
    step = (last.point - last.best_point) / 3
    return last._replace(
        point=last.best_point + step,
        radius=abs(step).max(1),
        length=last.length / 3,
        converged=last.length < _EDGE,
    )


def standard_errors(jacobian: Array) -> Array:
    """Of each coordinate with the others held fixed, and at most a quarter of the box."""
    return ((jacobian**2).sum(-2) + 16) ** -0.5


@dataclasses.dataclass(frozen=True)
class GaussNewton(Optimizer):
    def init(self, key: Key, objective: Objective, start: ArrayLike) -> State:
        if objective.linearise is None:
            raise ValueError(NEEDS_LINEARISATION)
        start, zero = jnp.asarray(start, float), jnp.zeros((), int)
        one, worst = jnp.ones((), float), jnp.full((), jnp.inf, float)
        memory = fresh_memory(start)
        return State(
            start, worst, start, worst, one + 0 * start, one, zero, zero, as_key(key), memory
        )

    @in_jax()
    def step(self, objective: Objective, state: State) -> State:
        assert objective.linearise is not None
        here = objective.linearise(state.point)
        last = Progress(**state.memory)._replace(point=state.point[None])
        feasible = objective.feasible and jnp.vectorize(objective.feasible, signature="(p)->()")
        cube = jnp.zeros_like(last.point), jnp.ones_like(last.point)
        progress, (defined,) = advance(last, rows_of(here, None), cube, feasible, TOLERANCE)
        return state._replace(
            point=progress.point[0],
            value=here.value,
            best_point=progress.best_point[0],
            best_value=jnp.where(defined, here.value, state.best_value),
            scale=jnp.where(defined, standard_errors(here.jacobian), state.scale),
            trust=jnp.where(progress.converged[0], 0, state.trust),
            iteration=state.iteration + 1,
            memory=progress._asdict(),
        )


@in_jax()
def fresh_memory(point: jax.Array) -> dict[str, jax.Array]:
    """A dict, so that a state's pickle names no private class."""
    return jax.tree.map(lambda part: part.astype(part.dtype), Progress.at(point[None])._asdict())


def gauss_newton(*, steps: int = 50) -> Optimizer:
    """Bounded, damped Gauss-Newton steps to a root of the simulated score. It is the default.

    A step is one local model of the features, and two to five are usual. It works only with
    `references.simulated_score`.
    """
    return GaussNewton(steps)
