"""A user's JAX function, recorded as it is now.

JAX keys compiled code on a function's identity, and so misses a change to a global or an attribute
that the function reads. A record is keyed on what the function computes, so stale code cannot run,
and functions that compute the same share their code.
"""

import dataclasses
import hashlib
import os
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, subjaxprs

from rankest_jax._backend.inputs import is_traced, on_one_device
from rankest_jax._backend.keys import is_key
from rankest_jax._backend.types import Array, Numeric, Tree, TreeDef

# Under a new value of this, JAX finds none of its earlier traces.
_cache_epoch = jax.make_user_context()
_JAX_SOURCE = os.path.dirname(jax.__file__) + os.sep
# The parameters of a step that hold a rule for a derivative or for `vmap`.
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule"}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Untraced:
    """A user's function, until a call records it."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Tree) -> Any:
        return self.function(*arguments)


@dataclasses.dataclass(frozen=True)
class _Program:
    signature: frozenset[Hashable]
    """In a set, which keeps its hash for the next call."""
    output: TreeDef
    jaxpr: Jaxpr = dataclasses.field(compare=False)
    """Its first inputs are the constants."""
    fixed: list[Array | None] = dataclasses.field(compare=False)
    """The constants that are part of the code, with None in the place of each leaf."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A function of fixed shapes. As a pytree, its leaves are the floats that it closed over."""

    leaves: list[Array]
    program: _Program = jax.tree.static()

    @classmethod
    def of(cls, function: Callable[..., Any], *examples: Any, source: object) -> Self:
        """`function` on inputs like `examples`. `source` is the user's object that it calls."""
        jaxpr, output = _trace(function, examples)
        if not all(map(_is_from_jax, _nested(jaxpr))):
            # JAX may have recalled the body of the user's own `jit` or `scan` from an earlier call.
            with _cache_epoch(object()):
                jaxpr, output = _trace(function, examples)
        for part in (jaxpr, *_nested(jaxpr)):
            part.consts[:] = map(_snapshot, part.consts)

        # JAX reads a custom rule later, and with the arrays that it closed over. So code with such
        # a rule is shared only between calls of one function with the same arrays.
        has_rule = any(map(_has_custom_rule, (jaxpr, *_nested(jaxpr))))
        fixed = [
            None if is_traced(value) or (_is_float(value) and not has_rule) else value
            for value in jaxpr.consts
        ]
        leaves = [value for value, own in zip(jaxpr.consts, fixed, strict=True) if own is None]
        jaxpr = jaxpr.with_consts([])
        signature = frozenset([_signature((jaxpr, fixed, source if has_rule else None))])
        return cls(leaves, _Program(signature, jax.tree.structure(output), jaxpr, fixed))

    @property
    def jaxpr(self) -> Jaxpr:
        """Its last inputs are the leaves of the arguments."""
        return self.program.jaxpr

    def __call__(self, *arguments: Tree) -> Any:
        leaves = iter(self.leaves)
        constants = [next(leaves) if value is None else value for value in self.program.fixed]
        inputs = [
            value if is_key(value) else jnp.asarray(value, kind.dtype)
            for value, kind in zip(
                constants + jax.tree.leaves(arguments), self.jaxpr.in_avals, strict=True
            )
        ]
        return self.program.output.unflatten(jax.core.eval_jaxpr(self.jaxpr, [], *inputs))


def _trace(function: Callable[..., Any], examples: tuple[Any, ...]) -> tuple[Jaxpr, Any]:
    # A new function has no entry in JAX's cache.
    return jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)(*examples)


def _nested(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    for inner in subjaxprs(jaxpr):
        yield inner
        yield from _nested(inner)


def _is_from_jax(jaxpr: Jaxpr) -> bool:
    return (jaxpr.debug_info.func_filename or "").startswith(_JAX_SOURCE)


def _has_custom_rule(jaxpr: Jaxpr) -> bool:
    """Whether a step has a rule other than those of JAX's own functions, such as `relu`."""
    return any(
        "call_jaxpr" not in step.params or not _is_from_jax(step.params["call_jaxpr"])
        for step in jaxpr.eqns
        if _RULES & step.params.keys()
    )


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _snapshot(array: Array) -> Array:
    """A copy that a later write to the user's NumPy array does not reach."""
    return on_one_device(array) if isinstance(array, jax.Array) else np.array(array)


class _Identity:
    """Equal for one and the same object, which it keeps alive so that no other takes its `id`."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def _signature(value: Any) -> Hashable:
    """Equal for two parts of traces only if they compute the same."""
    match value:
        case Jaxpr():
            return _jaxpr_signature(value)
        case tuple() | list():
            return tuple(map(_signature, value))
        case dict():
            return _signature(list(value.items()))
        case jax.Array() | np.ndarray() | np.generic() | float() if not is_traced(value):
            return _array_signature(value)
        case types.FunctionType():
            held = list(map(_contents, value.__closure__ or ()))
            held += [value.__globals__, value.__kwdefaults__, *(value.__defaults__ or ())]
            return value.__code__, *map(_Identity, held)
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return type(value), _signature(fields)
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return _Identity(type(value)), value


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        # The variable is not yet assigned.
        return cell


@jax.core.eval_context()
def _array_signature(value: Numeric) -> Hashable:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    return array.dtype, array.shape, hashlib.blake2b(array.tobytes()).digest()


def _jaxpr_signature(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[object, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, _signature(atom.val)
        return atom.aval, numbers.setdefault(atom, len(numbers))

    inputs = tuple(map(name, jaxpr.all_invars))
    steps = tuple(
        (
            step.primitive,
            _signature({key: value for key, value in step.params.items() if key not in _RULES}),
            *map(name, (*step.invars, *step.outvars)),
        )
        for step in jaxpr.eqns
    )
    return _signature(jaxpr.consts), inputs, steps, tuple(map(name, jaxpr.outvars))
