"""The derivative of the default estimate, by the implicit function theorem.

The estimate solves ψ = Jᵀg = 0, so it moves by −(∂ψ/∂θ)⁻¹ times the change in ψ.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from rankest_jax._backend.algebra import FLAT
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.least_squares import boxed_step, gain
from rankest_jax._backend.namespace import in_jax
from rankest_jax._backend.types import Tree
from rankest_jax.optimizers._gauss_newton import standard_errors
from rankest_jax.references._tests import Problem, Tests
from rankest_jax.search.linearisation import observed
from rankest_jax.search.smoothness import has_true_slope, is_differentiable
from rankest_jax.simulation.space import Space

# In squared standard errors. Under misfit a search can converge further off.
_NEAR_ROOT = 2
# In standard errors.
_SECANT_STEP = 0.5


def differentiable_root(problem: Problem, point: jax.Array, converged: jax.Array) -> jax.Array:
    """`point`, a root, with its derivative in the data and in the model.

    A coordinate at a bound stays there. The derivative is NaN where it is not known: without a
    root, against the constraint, and in the `args` of a simulator that jumps.
    """
    leaves, form = jax.tree.flatten(dataclasses.replace(problem, data=None))

    def problem_of(data: jax.Array, *leaves: jax.Array) -> Problem:
        return dataclasses.replace(jax.tree.unflatten(form, leaves), data=data)

    @jax.custom_jvp
    def root(point: jax.Array, converged: jax.Array, *inputs: jax.Array) -> jax.Array:
        return point

    @in_jax()
    def root_jvp(primals: Tree, tangents: Tree) -> tuple[jax.Array, jax.Array]:
        point, converged, inputs = root(*primals), primals[1], primals[2:]
        moving = {i: t for i, t in enumerate(tangents[2:]) if not isinstance(t, SymbolicZero)}

        def at(moved: dict[int, jax.Array]) -> tuple[jax.Array, Tree]:
            return _equations(problem_of(*(moved.get(i, x) for i, x in enumerate(inputs))), point)

        own, problem = {i: inputs[i] for i in moving}, problem_of(*inputs)
        _, change, (errors, free, is_root, _) = jax.jvp(at, (own,), (moving,), has_aux=True)
        is_smooth, information = _information(problem, point, errors)
        for i in moving.keys() - {0}:
            change += moving[i].sum() * jnp.where(is_smooth, 0, jnp.nan)
        held = jnp.where(free & free[:, None], information, 0) + FLAT**2 * jnp.eye(len(point))
        return point, (
            jnp.linalg.inv(held) * jnp.where(converged & is_root, free, jnp.nan)
        ) @ change

    root.defjvp(root_jvp, symbolic_zeros=True)
    return root(point, converged, problem.data, *leaves)


def _equations(problem: Problem, point: jax.Array) -> tuple[jax.Array, Tree]:
    tests = Tests(problem)
    space, local = tests.space, tests.context(tests.space.vector(point)[None])
    residual, jacobian = observed(tests, local)[0][0], local.jacobian
    low, high = frozen((space.low - point, space.high - point))
    (step,) = boxed_step(frozen(residual), frozen(jacobian), low[None], high[None])
    allowed, could_move = tests.model.allows(
        space.vector(frozen(point) + jnp.outer(jnp.array([0, 2]), step))
    )
    is_root = could_move & (gain(residual[0], jacobian[0], step) < _NEAR_ROOT)
    free = (step > low) & (step < high)
    return residual[0] @ jacobian[0], (standard_errors(jacobian[0]), free, is_root, allowed)


def _information(problem: Problem, point: jax.Array, errors: jax.Array) -> tuple[Tree, jax.Array]:
    """Whether the simulator is smooth, and −∂ψ/∂θ. Where runs jump, autodiff misses that."""

    def tangents() -> jax.Array:
        return -jax.jacfwd(lambda point: _equations(problem, point)[0])(point)

    def secants() -> jax.Array:
        # Past the constraint ψ counts as 0, its value at the root.
        steps = jnp.diag(_SECANT_STEP * errors)
        ends = jnp.clip(point + jnp.vstack([steps, -steps]), *Space.of(problem.model.box).box)
        values, (*_, allowed) = jax.lax.map(lambda point: _equations(problem, point), ends)
        ahead, behind = jnp.split(jnp.where(allowed[:, None], values, 0), 2)
        last, first = jnp.split(jnp.where(allowed[:, None], ends, point), 2)
        return (behind - ahead).T / jnp.diag(last - first)

    if not is_differentiable(problem):
        return False, secants()
    is_smooth = has_true_slope(frozen(problem), point, frozen(errors))
    return is_smooth, jax.lax.cond(is_smooth, tangents, secants)
