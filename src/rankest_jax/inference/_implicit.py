"""The derivative of the default estimate, by the implicit function theorem.

The estimate solves ψ = Jᵀg = 0, so it moves by −(∂ψ/∂θ)⁻¹ times the change in ψ.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from rankest_jax._autodiff import frozen, without_closure
from rankest_jax._linalg import FLAT, times
from rankest_jax._types import Tree
from rankest_jax.inference._problem import Problem
from rankest_jax.optimizers._least_squares import boxed_step, gain, standard_errors

# In squared standard errors. Under misfit a search can converge further off.
_NEAR_ROOT = 2
# In standard errors.
_SECANT_STEP = 0.5


def differentiable_root(problem: Problem, point: jax.Array, converged: jax.Array) -> jax.Array:
    """`point`, a root in the unit cube, with its derivative in the data and in the model.

    A coordinate at a bound stays there. The derivative is NaN where it is not known: without a
    root, against the constraint, and in the `args` of a simulator that jumps.
    """
    model, smooth = problem.model, problem.pilot.smooth

    def equations(point: jax.Array, data: jax.Array) -> tuple[jax.Array, Tree]:
        context = problem.context(model.box.from_unit(point))
        residual, jacobian = context.whiten(context.features(data)), context.jacobian
        step = boxed_step(*frozen((residual, jacobian, -point, 1 - point)))
        free = (step > -point) & (step < 1 - point)
        is_root = converged & (gain(residual, jacobian, step) < _NEAR_ROOT)
        known = is_root & model.allows(model.box.from_unit(point + 2 * step))
        errors = standard_errors(jacobian)
        allowed = model.allows(model.box.from_unit(point))
        return times(residual, jacobian), (errors, free, known, smooth, allowed)

    evaluate, closed_over = without_closure(equations, point, problem.data)

    @jax.custom_jvp
    def root(point: jax.Array, data: jax.Array, *inputs: Tree) -> jax.Array:
        return point

    def root_jvp(primals: Tree, tangents: Tree) -> tuple[jax.Array, jax.Array]:
        point, data, inputs = root(*primals), primals[1], primals[2:]
        moving = {i: t for i, t in enumerate(tangents) if i and not isinstance(t, SymbolicZero)}

        def at(moved: dict[int, jax.Array]) -> tuple[jax.Array, Tree]:
            _, data, *inputs = (moved.get(i, primal) for i, primal in enumerate(primals))
            return evaluate(inputs, point, data)

        _, change, (errors, free, known, is_smooth, _) = jax.jvp(
            at, ({i: primals[i] for i in moving},), (moving,), has_aux=True
        )
        for i in moving.keys() - {1}:
            change += moving[i].sum() * jnp.where(is_smooth, 0, jnp.nan)

        def at_point(point: jax.Array) -> tuple[jax.Array, Tree]:
            return evaluate(inputs, point, data)

        def tangent() -> jax.Array:
            return jax.jacfwd(at_point, has_aux=True)(point)[0]

        def secant() -> jax.Array:
            return _secants(at_point, point, _SECANT_STEP * errors)

        # Where runs jump, autodiff misses how θ moves them.
        if isinstance(smooth, bool):
            information = -(tangent() if smooth else secant())
        else:
            information = -jax.lax.cond(is_smooth, tangent, secant)
        held = jnp.where(free & free[:, None], information, 0) + FLAT**2 * jnp.eye(len(point))
        return point, times(jnp.linalg.inv(held) * jnp.where(known, free, jnp.nan), change)

    root.defjvp(root_jvp, symbolic_zeros=True)
    return root(point, problem.data, *closed_over)


def _secants(equations: Any, point: jax.Array, steps: jax.Array) -> jax.Array:
    """∂ψ/∂θ by central differences. Past the constraint ψ counts as 0, its value at the root."""
    ends = jnp.clip(point + jnp.vstack([jnp.diag(steps), -jnp.diag(steps)]), 0, 1)
    values, (*_, allowed) = jax.lax.map(equations, ends)
    ahead, behind = jnp.split(jnp.where(allowed[:, None], values, 0), 2)
    last, first = jnp.split(jnp.where(allowed[:, None], ends, point), 2)
    return (ahead - behind).T / jnp.diag(last - first)
