"""The likelihood score as a reference variable."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._backend.tracing import Untraced
from rankest_jax.references._custom import Custom
from rankest_jax.references._reference import Reference, one_number
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model

type LogLikelihood = Callable[[Theta, jax.Array], Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Score(Custom):
    """`statistic` is the log-likelihood, until it is traced."""

    def traced(self, model: Model, source: object = None) -> Reference:
        if (box := model.box).coding.integers.any():
            raise ValueError(
                "references.score needs a slope, which an Integer parameter lacks. Hold it with "
                "Model.fix, or use another reference."
            )

        def log_likelihood(theta: Theta, sample: jax.Array) -> jax.Array:
            return one_number(self.statistic(theta, sample), "log_likelihood")

        def squared_score(theta: Theta, sample: jax.Array) -> jax.Array:
            def of_vector(vector: jax.Array) -> jax.Array:
                return log_likelihood(box.whole(box.coding.theta(vector)), sample)

            value, gradient = jax.value_and_grad(of_vector)(box.vector(theta))
            # Outside the support the gradient is often zero, which would pass for a perfect fit.
            return jnp.where(jnp.isfinite(value), (gradient**2).sum(), jnp.inf)

        return Custom(Untraced(squared_score)).traced(model, source=self.statistic)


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
