"""The simulated score as a least-squares problem, which is what Gauss-Newton needs."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax import ranks
from rankest_jax._linalg import inverse_root, times
from rankest_jax.inference._problem import Problem
from rankest_jax.optimizers import Linearisation, Objective
from rankest_jax.references._simulated_score import Context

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
