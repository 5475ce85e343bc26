"""Parting a simulator into its noise, which depends on the key alone, and the rest.

A search runs the same keys at every θ, and drawing is often most of a run, so it keeps the noise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

from rankest_jax._keys import is_key
from rankest_jax._types import Key, Tree

type Noise = list[jax.Array]


class Parted(NamedTuple):
    noise: Callable[[jax.Array], Noise]
    """From a key to what is drawn from it in the same way for all other inputs."""
    finish: Callable[[jax.Array, Noise], jax.Array]
    """From a key and its noise to the run."""


def parted(simulate: Callable[..., jax.Array], key: Key, *inputs: Tree) -> Parted:
    """The parts of `simulate(key, *inputs)`, for any key of this type.

    Only whole steps are parted. A draw within a loop or a `jit` that also takes θ stays there.
    """
    whole = jax.make_jaxpr(simulate)(key, *inputs)
    key_variable, *others = whole.invars
    settled, early, late, drawn = {key_variable}, [], [], []
    for step in whole.eqns:
        operands = [operand for operand in step.invars if not isinstance(operand, Literal)]
        if is_early := settled.issuperset(operands) and not step.effects:
            settled.update(step.outvars)
            early.append(step)
        uses_up_a_key = _has_key(operands) and not _has_key(step.outvars)
        if is_early and uses_up_a_key:
            drawn += step.outvars
        else:
            late.append(step)
    first = whole.with_consts([]).replace(invars=[key_variable], eqns=early, outvars=drawn)
    second = whole.replace(invars=[key_variable, *drawn, *others], eqns=late)

    def finish(key: Key, noise: Noise) -> jax.Array:
        leaves = jax.tree.leaves(inputs)
        return jax.core.eval_jaxpr(second, whole.consts, key, *noise, *leaves)[0]

    return Parted(lambda key: jax.core.eval_jaxpr(first, [], key), finish)


def _has_key(variables: Any) -> bool:
    return any(is_key(variable.aval) for variable in variables)
