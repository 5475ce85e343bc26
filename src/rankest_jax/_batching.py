"""Under `vmap`, letting the members of a batch take turns where that is quicker.

A batch of whole analyses outgrows a CPU's cache, and each of its loops lasts as long as its slowest
member needs. `guard` is applied to every input, and must stop derivatives: a rule for `vmap` has no
reverse mode.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap, sequential_vmap

from rankest_jax._autodiff import without_closure
from rankest_jax._types import ArrayLike, Tree

type Guard = Callable[[Tree], Tree]


def in_turns(work: Callable[..., Any], guard: Guard, wanted: bool, *data: ArrayLike) -> Tree:
    """`work(*data)`. A batch that differs in `data` alone shares simulations, so it stays whole."""
    run, inputs = without_closure(work, *data)
    call = custom_vmap(run)

    @call.def_vmap
    def rule(size: int, mapped: Tree, *arguments: Tree) -> Tree:
        axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
        member = sequential_vmap(call) if any(mapped[0]) else run
        found = jax.vmap(member, axes)(*arguments)
        return found, jax.tree.map(lambda _: True, found)

    return (call if wanted else run)(*guard((inputs, *data)))
