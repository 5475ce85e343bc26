"""Loops and branches: plain Python on the host, and `lax` under a trace.

Most work is done for several *members* at once, such as all starts or all ends of a search. They
lie along axis 0 of every array.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.autodiff import in_any_batch_member
from rankest_jax._backend.blocking import ceil_div, map_batches, map_each
from rankest_jax._backend.keys import is_key
from rankest_jax._backend.namespace import is_on_host, rows_of, select, xp
from rankest_jax._backend.types import Array, Numeric, Tree


class Exhausted(Exception):
    """The budget allows no more runs. A loop that meets this ends with the state that it has."""


def loop[State](step: Callable[[State], State], state: State) -> State:
    """Repeat `step` while any entry of `state.going` is true."""
    if not is_on_host():
        return jax.lax.while_loop(_any_going, lambda last: _like(step(last), last), _arrays(state))
    with contextlib.suppress(Exhausted):
        while _any_going(state):
            state = step(state)
    return state


def bounded_loop[State](step: Callable[[State, Numeric], State], state: State, most: int) -> State:
    """Like `loop`, for at most so many numbered steps. This one has a derivative.

    The first step is always made, so a leaf of `state` may start as a scalar.
    """
    if is_on_host():
        for number in range(most):
            if not _any_going(state := step(state, number)):
                break
        return state

    @jax.checkpoint
    def maybe(last: State, number: jax.Array) -> tuple[State, None]:
        wanted = _any_going(last) | (number == 0)
        return jax.lax.cond(wanted, lambda: _like(step(last, number), last), lambda: last), None

    step = jax.jit(step)
    start = _like(state, jax.eval_shape(step, state, jnp.zeros((), int)))
    return jax.lax.scan(maybe, start, jnp.arange(most))[0]


def iterate[State](step: Callable[..., State], state: State, *fixed: Tree, limit: int) -> State:
    """Repeat `step(state, *fixed)` for each member while its entry of `state.going` is true.

    A step gets at most `limit` members. On the host it gets only those that are going.
    """
    if not is_on_host():

        def on_group(group: Tree) -> State:
            first, own = group
            return loop(lambda last: select(last.going, step(last, *own), last), first)

        return map_batches(on_group, _arrays((state, fixed)), limit)

    state = jax.tree.map(np.array, state)
    with contextlib.suppress(Exhausted):
        while len(places := np.flatnonzero(state.going)):
            for group in np.array_split(places, ceil_div(len(places), limit)):
                following = step(*rows_of((state, *fixed), group))
                for whole, part in zip(*map(jax.tree.leaves, (state, following)), strict=True):
                    whole[group] = part
    return state


def in_groups(function: Callable[[Tree], Tree], inputs: Tree, limit: int) -> Tree:
    """A batched `function` along axis 0 of `inputs`, at most `limit` entries at a time."""
    count = len(jax.tree.leaves(inputs)[0])
    if count <= max(limit, 1):
        return function(inputs)
    if not is_on_host():
        return map_batches(jax.checkpoint(function), _arrays(inputs), limit)
    groups = np.array_split(np.arange(count), ceil_div(count, max(limit, 1)))
    results = [function(rows_of(inputs, group)) for group in groups]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def each(function: Callable[[Array], Tree], entries: Array, limit: int) -> Tree:
    """`function` of each entry, stacked. A trace takes `limit` of them at a time."""
    if not is_on_host():
        return map_each(function, entries, limit)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, entries))


def may_hold(flags: Array | bool) -> bool:
    """False only if all `flags` are known to be. A traced flag may be true."""
    return isinstance(flags, jax.Array) or bool(np.any(flags))


def only_if(flags: Array, function: Callable[[], Tree], otherwise: Tree = 0) -> Tree:
    """`function()`, or under a trace `otherwise` if no flag is set. The host asks `may_hold` first.

    A costly loop that seldom runs needs this too. XLA lifts the work that stays the same out of a
    loop, and does it even if the loop makes no step.
    """
    if is_on_host():
        return function()
    function = jax.jit(function)
    blank = jax.eval_shape(function)
    is_wanted = in_any_batch_member(jnp.any(flags))
    return jax.lax.cond(is_wanted, function, lambda: _like(otherwise, blank))


def replaced(array: Array, index: Numeric, value: Array) -> Array:
    """`array` with `value` at `index` of axis 0."""
    return select(xp.arange(len(array)) == index, xp.asarray(value)[None], array)


def _any_going(state: Any) -> Array:
    return xp.any(state.going)


def _arrays(tree: Tree) -> Tree:
    """With no weak types, which would change from one step to the next."""
    return jax.tree.map(lambda x: x if is_key(x) else jnp.asarray(x, jnp.result_type(x)), tree)


def _like(tree: Tree, model: Tree) -> Tree:
    def cast(leaf: Array, kind: Array) -> Array:
        return leaf if is_key(leaf) else jnp.broadcast_to(leaf, kind.shape).astype(kind.dtype)

    return jax.tree.map(cast, tree, model)
