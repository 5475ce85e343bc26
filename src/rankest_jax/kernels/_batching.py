"""A `vmap` rule that works through a batch in chunks.

JAX's own rule would hold the intermediates of the whole batch at once, and would run both
branches of every `cond`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from rankest_jax._backend.blocking import map_batches
from rankest_jax._backend.types import Tree


def chunked_under_vmap(batched: Callable[[Tree], jax.Array], limit: int) -> Callable[[Tree], Tree]:
    """Make a function of one pytree of float arrays from `batched`, which maps a batch of them to
    one number each. Under any nesting of `vmap`, `batched` sees at most `limit` at a time."""

    def value_and_gradient(inputs: Tree) -> tuple[jax.Array, Tree]:
        values, pull_back = jax.vjp(batched, inputs)
        return values, pull_back(jnp.ones_like(values))[0]

    # `custom_vmap` has no reverse mode, so the gradient is formed inside it. Higher derivatives
    # are rare, and take JAX's own batching.
    @jax.custom_jvp
    def first_order(inputs: Tree) -> tuple[jax.Array, Tree]:
        # A gradient holds several times the intermediates of a value.
        return _on_one(_flattening_vmap(value_and_gradient, limit // 4), inputs)

    @first_order.defjvp
    def first_order_jvp(primals: Tree, tangents: Tree) -> Tree:
        return jax.jvp(lambda inputs: _on_one(value_and_gradient, inputs), primals, tangents)

    @jax.custom_jvp
    def function(inputs: Tree) -> jax.Array:
        return _on_one(_flattening_vmap(batched, limit), inputs)

    @function.defjvp
    def function_jvp(primals: Tree, tangents: Tree) -> tuple[jax.Array, jax.Array]:
        value, gradient = first_order(primals[0])
        products = jax.tree.map(lambda g, t: (g * t).sum(), gradient, tangents[0])
        return value, jax.tree.reduce(jnp.add, products)

    return function


def _on_one(batched: Callable[[Tree], Tree], inputs: Tree) -> Tree:
    return jax.tree.map(
        lambda leaf: leaf[0], batched(jax.tree.map(lambda leaf: leaf[None], inputs))
    )


def _flattening_vmap(batched: Callable[[Tree], Tree], limit: int) -> Callable[[Tree], Tree]:
    @jax.custom_batching.custom_vmap
    def function(inputs: Tree) -> Tree:
        return map_batches(batched, inputs, limit)

    @function.def_vmap
    def merge_axes(size: int, mapped: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        def merge(leaf: jax.Array, is_mapped: bool) -> jax.Array:
            leaf = leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(-1, *leaf.shape[2:])

        outputs = function(jax.tree.map(merge, inputs, mapped[0]))
        outputs = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return function
