"""Rules for derivatives and for `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap, sequential_vmap

from rankest_jax._backend.blocking import for_device
from rankest_jax._backend.namespace import is_on_host
from rankest_jax._backend.types import Tree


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
    if is_on_host():
        return tree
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
    "Of all searches, only estimate with the default reference and optimiser, and no Integer, "
    "has a derivative. Differentiate that or smoothed_rank, or pass the inputs through "
    "jax.lax.stop_gradient."
)


@custom_vmap
def in_any_batch_member(flag: jax.Array) -> jax.Array:
    """`flag`, or under `vmap` one flag for the whole batch.

    That keeps a loop's counter, and so its random numbers, shared by the batch.
    """
    return flag


@in_any_batch_member.def_vmap
def _any_over_batch(size: int, mapped: Tree, flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_batch_member(flags.any()), False


def in_turns(work: Callable[..., Tree], guard: Callable[[Tree], Tree], *data: Tree) -> Tree:
    """`work(*data)`, where under `vmap` the members of a batch take turns if that is quicker.

    A batch of whole analyses outgrows a CPU's cache, and each of its loops lasts as long as its
    slowest member needs. A batch that differs in `data` alone shares simulations, so it stays
    whole. `guard` is applied to every input, and must stop derivatives: this has no reverse mode.
    """
    if is_on_host():
        return work(*data)
    run, inputs = without_closure(work, *data)
    call = custom_vmap(run)

    @call.def_vmap
    def rule(size: int, mapped: Tree, *arguments: Tree) -> Tree:
        axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
        member = sequential_vmap(call) if any(mapped[0]) else run
        found = jax.vmap(member, axes)(*arguments)
        return found, jax.tree.map(lambda _: True, found)

    return (call if for_device().traced_members == 1 else run)(*guard((inputs, *data)))
