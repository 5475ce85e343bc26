"""The simulated score, aimed at one quantity with the other parameters as nuisance.

Z = r² + w(K − Kⱼ) + max(0, M − c). Kⱼ is the part of K that the other parameters could not explain,
and r is its signed root, corrected for skewness. Like the joint Z, it treats all slots alike.
"""

import jax
import jax.numpy as jnp

from rankest_jax._linalg import times
from rankest_jax.references._simulated_score import Context

_LEAST_WEIGHT, _GREATEST_WEIGHT = 0.1, 0.4
# About the squared skewness of one value's score, over the cost of a nuisance parameter.
_SKEW_TO_COST = 7


def nuisance_weight(size: int, parameters: int) -> float:
    """w, for data of `size` numbers.

    A large w adds the noise of each other parameter. A small one lets them wander to where the data
    seems to say less, which matters less the more data there is.
    """
    best = (_SKEW_TO_COST / (size * max(parameters - 1, 1))) ** 0.5
    return min(max(best, _LEAST_WEIGHT), _GREATEST_WEIGHT)


def aimed(context: Context, scores: jax.Array, aim: jax.Array, weight: float) -> jax.Array:
    """r² + w(K − Kⱼ) for each row of `scores`, where Kⱼ lies along the unit vector `aim`.

    r is the score along `aim`, less the bias and the spread that the rest of the score predicts.
    The extras' third moments give those, and take r towards a signed root of the likelihood ratio.
    """

    def terms(scores: jax.Array) -> tuple[jax.Array, ...]:
        along = times(scores, aim)[:, None]
        across = scores - along * aim
        return along, across, (across[:, None] * across[..., None]).reshape(len(scores), -1)

    def moment(products: jax.Array) -> jax.Array:
        """The mean, shrunk by the share of it that is noise, as James and Stein would."""
        mean = times(shares, products)
        noise = times(shares**2, (products - mean) ** 2).sum()
        return mean * jnp.maximum(1 - noise / ((mean**2).sum() + 1e-20), 0)

    shares = context.usable / jnp.maximum(context.usable.sum(), 1)
    along, across, pairs = terms(context.split(context.extras).score)
    usual = times(shares, pairs)
    bias = moment(along * (pairs - usual))
    spread = moment((along**2 - 1) * across) + aim * moment(along**3 - 3 * along) / 3

    along, across, pairs = terms(scores)
    unbiased = along[:, 0] - times(pairs - usual, bias) / 2
    return unbiased**2 * jnp.exp(-jnp.tanh(times(scores, spread))) + weight * (across**2).sum(1)
