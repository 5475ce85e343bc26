"""Pairing a value with a derivative that is computed by another route."""

from typing import Any

import jax
import jax.numpy as jnp


@jax.custom_jvp
def derivative_of(value: jax.Array) -> jax.Array:
    """Zero, with the derivatives of `value`.

    Where nothing is differentiated, the compiler drops the whole computation of `value`.
    """
    return jnp.zeros_like(value)


@derivative_of.defjvp
def _derivative_of_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return derivative_of(primals[0]), tangents[0]


def frozen(tree: Any) -> Any:
    """`tree` with no derivative. Leaves that cannot carry one keep their type."""
    return jax.tree.map(
        lambda leaf: jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf, tree
    )


@jax.custom_jvp
def not_differentiable(tree: Any) -> Any:
    """`tree`, with an error in place of a derivative that would be silently wrong."""
    return tree


@not_differentiable.defjvp
def _refuse_jvp(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "The result of a search has no derivative. Differentiate smoothed_rank instead, or pass "
        "the inputs through jax.lax.stop_gradient."
    )
