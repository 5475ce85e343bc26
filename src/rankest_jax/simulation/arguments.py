"""A JAX simulator's `args`: the arrays, which may change without compiling, and all else."""

import numbers
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from rankest_jax._backend.frames import as_numbers, columns_of, is_frame
from rankest_jax._backend.inputs import check_precision, on_one_device
from rankest_jax._backend.types import Tree


class Arguments(NamedTuple):
    """Two trees of one form. Each has None where the other has a leaf."""

    arrays: Tree
    rest: Any
    """Python integers, text, functions and other objects, which become part of the trace."""

    @classmethod
    def of(cls, args: Any) -> Self:
        """A Series becomes an array, and a DataFrame a dict of them."""
        jax.tree.map_with_path(_check_list, args, is_leaf=_is_list_of_numbers)
        args = jax.tree.map_with_path(lambda path, leaf: _converted(leaf, _name(path)), args)
        return cls(
            jax.tree.map(lambda leaf: leaf if _is_array(leaf) else None, args),
            jax.tree.map(lambda leaf: None if _is_array(leaf) else leaf, args),
        )

    def joined(self, arrays: Tree) -> Any:
        """The user's `args`, with these `arrays`."""
        return jax.tree.map(
            lambda array, other: other if array is None else array,
            arrays,
            self.rest,
            is_leaf=lambda node: node is None,
        )


def _name(path: jax.tree_util.KeyPath) -> str:
    return f"args{jax.tree_util.keystr(path)}"


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | float | complex)


def _is_list_of_numbers(node: object) -> bool:
    return type(node) in (list, tuple) and all(isinstance(x, numbers.Number) for x in node)  # type: ignore[attr-defined]


def _check_list(path: jax.tree_util.KeyPath, node: object) -> None:
    """JAX rounds each number of a list by itself, but they lose their spread together."""
    if _is_list_of_numbers(node) or type(node) is int:
        check_precision(as_numbers(node, _name(path)), _name(path))


def _converted(leaf: Any, name: str) -> Any:
    if is_frame(leaf):
        return {k: _converted(v, f"{name}[{k!r}]") for k, v in columns_of(leaf, name).items()}
    if isinstance(leaf, jax.Array) or not hasattr(leaf, "__array__"):
        return on_one_device(leaf)
    # A copy, so that the model stays as it was built.
    array = np.array(as_numbers(leaf, name))
    check_precision(array, name)
    return array
