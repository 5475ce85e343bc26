"""The likelihood score as a reference variable."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from rankest_jax.parameters import Theta
from rankest_jax.references._reference import Reference, one_number

LogLikelihood = Callable[[Theta, jax.Array], Any]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Score(Reference):
    log_likelihood: LogLikelihood

    def summarise(self, context: Any, sample: jax.Array, extra: Any, key: jax.Array) -> jax.Array:
        def log_likelihood(theta: Theta) -> jax.Array:
            return one_number(self.log_likelihood(theta, sample), "log_likelihood")

        value, gradient = jax.value_and_grad(log_likelihood)(context)
        # Outside the support the gradient is often zero, which would pass for a perfect fit.
        squared_norm = optax.tree.norm(gradient, squared=True)
        return jnp.where(jnp.isfinite(value), squared_norm, jnp.inf)


def score(log_likelihood: LogLikelihood) -> Reference:
    """Z = ‖∇ log L(θ; sample)‖², which is zero at the maximum-likelihood estimate.

    Args:
        log_likelihood: `log_likelihood(theta, sample)`, giving one number. If it is only an
            approximation, that costs precision and not coverage.

    >>> from jax.scipy.stats import norm
    >>> normal = score(lambda theta, x: norm.logpdf(x, theta["mu"], theta["sigma"]).sum())
    """
    if not callable(log_likelihood):
        raise TypeError(
            f"log_likelihood must be a function of (theta, sample); got {log_likelihood!r}."
        )
    return Score(log_likelihood)
