"""A `vmap` rule that works through a batch in chunks.

JAX's own rule would hold the intermediates of the whole batch at once, and would run both
branches of every `cond`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._blocking import map_batches


def chunked_under_vmap(batched: Callable[[Any], jax.Array], limit: int) -> Callable[[Any], Any]:
    """Make a function of one pytree of float arrays from `batched`, which maps a batch of them to
    one number each. Under any nesting of `vmap`, `batched` sees at most `limit` at a time."""

    def value_and_gradient(inputs: Any) -> tuple[jax.Array, Any]:
        values, pull_back = jax.vjp(batched, inputs)
        return values, pull_back(jnp.ones_like(values))[0]

    # `custom_vmap` has no reverse mode, so the gradient is formed inside it. Higher derivatives
    # are rare, and take JAX's own batching.
    @jax.custom_jvp
    def first_order(inputs: Any) -> tuple[jax.Array, Any]:
        # A gradient holds several times the intermediates of a value.
        return _on_one(_flattening_vmap(value_and_gradient, limit // 4), inputs)

    @first_order.defjvp
    def first_order_jvp(primals: Any, tangents: Any) -> Any:
        return jax.jvp(lambda inputs: _on_one(value_and_gradient, inputs), primals, tangents)

    @jax.custom_jvp
    def function(inputs: Any) -> jax.Array:
        return _on_one(_flattening_vmap(batched, limit), inputs)

    @function.defjvp
    def function_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        value, gradient = first_order(primals[0])
        products = jax.tree.map(lambda g, t: (g * t).sum(), gradient, tangents[0])
        return value, jax.tree.reduce(jnp.add, products)

    return function


def _on_one(batched: Callable[[Any], Any], inputs: Any) -> Any:
    return jax.tree.map(
        lambda leaf: leaf[0], batched(jax.tree.map(lambda leaf: leaf[None], inputs))
    )


def _flattening_vmap(batched: Callable[[Any], Any], limit: int) -> Callable[[Any], Any]:
    @jax.custom_batching.custom_vmap
    def function(inputs: Any) -> Any:
        return map_batches(batched, inputs, limit)

    @function.def_vmap
    def merge_axes(size: int, mapped: Any, inputs: Any) -> tuple[Any, Any]:
        def merge(leaf: jax.Array, is_mapped: bool) -> jax.Array:
            leaf = leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(-1, *leaf.shape[2:])

        outputs = function(jax.tree.map(merge, inputs, mapped[0]))
        outputs = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return function
