"""Pairing a value with a derivative that is computed by another route."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._types import Tree


@jax.custom_jvp
def derivative_of(value: jax.Array) -> jax.Array:
    """Zero, with the derivatives of `value`.

    Where nothing is differentiated, the compiler drops the whole computation of `value`.
    """
    return jnp.zeros_like(value)


@derivative_of.defjvp
def _derivative_of_jvp(primals: Tree, tangents: Tree) -> tuple[jax.Array, jax.Array]:
    return derivative_of(primals[0]), tangents[0]


def frozen(tree: Tree) -> Tree:
    """`tree` with no derivative. Leaves that cannot carry one keep their type."""
    return jax.tree.map(
        lambda leaf: jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf, tree
    )


def without_closure(function: Callable[..., Any], *examples: Any) -> tuple[Callable[..., Any], Any]:
    """`function` with the arrays that it closes over as a first argument, and those arrays.

    `jax.closure_convert` would leave keys and integers inside, where a derivative rule that runs
    later cannot reach them.
    """
    program, output = jax.make_jaxpr(function, return_shape=True)(*examples)
    jaxpr, structure = program.with_consts([]), jax.tree.structure(output)

    def call(closed_over: Tree, *arguments: Tree) -> Tree:
        return jax.tree.unflatten(
            structure, jax.core.eval_jaxpr(jaxpr, [], *closed_over, *arguments)
        )

    return call, list(program.consts)


def refusing_derivative(reason: str) -> Callable[[Tree], Tree]:
    """The identity, with an error in place of a derivative that would be silently wrong."""
    identity = jax.custom_jvp(lambda tree: tree)

    @identity.defjvp
    def refuse(primals: Tree, tangents: Tree) -> Tree:
        raise TypeError(reason)

    return identity


not_differentiable = refusing_derivative(
    "Of all searches, only estimate with the default reference and optimiser has a derivative. "
    "Differentiate that or smoothed_rank, or pass the inputs through jax.lax.stop_gradient."
)
