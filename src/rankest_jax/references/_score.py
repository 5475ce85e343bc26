"""The likelihood score as a reference variable."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
lazy import optax

from rankest_jax._tracing import Traced, Untraced
from rankest_jax._types import Array, Key, Tree
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references._reference import Reference, one_number

type LogLikelihood = Callable[[Theta, jax.Array], Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Score(Reference):
    statistic: Untraced | Traced
    """The log-likelihood, and once that is traced the squared norm of its gradient."""

    def traced(self, model: Model) -> Self:
        def log_likelihood(theta: Theta, sample: jax.Array) -> jax.Array:
            value = self.statistic(theta, model.output.restored(sample))
            return one_number(value, "log_likelihood")

        def squared_score(theta: Theta, sample: jax.Array) -> jax.Array:
            value, gradient = jax.value_and_grad(log_likelihood)(theta, sample)
            # Outside the support the gradient is often zero, which would pass for a perfect fit.
            return jnp.where(jnp.isfinite(value), optax.tree.norm(gradient, squared=True), jnp.inf)

        inputs = model.box.layout.example, model.output.sample
        return type(self)(Traced.of(squared_score, *inputs, source=self.statistic))

    def summarise(self, context: Tree, sample: jax.Array, extra: Array, key: Key) -> jax.Array:
        return self.statistic(context, sample)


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
    return Score(Untraced(log_likelihood))
