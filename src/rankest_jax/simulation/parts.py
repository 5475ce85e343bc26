"""One array or table of a simulator's output, and finding it in a run or in the data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.frames import Labels, as_numbers, cell_name, columns_of, is_frame
from rankest_jax._backend.inputs import (
    MAX_HELD_VALUES,
    as_array,
    as_floats,
    as_real_parts,
    check_size,
    float_type,
    is_traced,
    on_one_device,
)
from rankest_jax._backend.types import Array, ArrayLike, Tree
from rankest_jax.simulation.ragged import Ragged
from rankest_jax.simulation.rough import grid_of

_GAP = (
    'If gaps arose whatever the values were, give missing="drop". If a value is missing for being '
    "too large or small, as under censoring, record it with a flag or at the limit, and have the "
    "simulator do the same."
)


@dataclasses.dataclass(frozen=True)
class Part:
    path: str
    """Such as `['y']`. It is empty if the part is the whole output."""
    shape: tuple[int, ...]
    dtype: np.dtype
    labels: Labels = dataclasses.field(default_factory=Labels)
    is_ragged: bool = False
    """If so, the first entry of `shape` is the room for rows."""
    is_padded: bool = True
    """False for a ragged part of any length. Only the user's functions then see that room."""

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def floats(self) -> jax.ShapeDtypeStruct:
        """In real numbers. A complex one becomes its two parts, along a last axis."""
        shape = (*(self.shape or (1,)), 2) if self.is_complex else self.shape
        return jax.ShapeDtypeStruct(shape, float_type(self.dtype.type(0).real.dtype))

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and the columns of those."""
        return grid_of(self.floats.shape)

    def restored(self, floats: Any, stack: tuple[int, ...] = ()) -> Any:
        """The inverse of taking the `floats`, for a `stack` of runs."""
        if isinstance(floats, Ragged):
            return floats._replace(values=self.restored(floats.values, stack))
        rows = (floats.shape[len(stack)],) if self.is_ragged else self.shape[:1]
        shape = stack + rows + self.shape[1:]
        if not self.is_complex:
            return floats.reshape(shape)
        floats = floats.reshape(*shape, 2)
        return floats[..., 0] + 1j * floats[..., 1]

    def observed(self, data: ArrayLike, may_have_gaps: bool) -> Array | Ragged:
        """The data in real numbers, rounded as a run is. What no run could resemble is refused."""
        what, length = f"data{self.path}", None
        if isinstance(data, Ragged) and self.is_ragged:
            data, length = data if is_traced(data) else (np.asarray(data), None)
        check_size(
            getattr(data, "shape", ()), MAX_HELD_VALUES, "The data", "Fit a random part of it."
        )
        array = (
            self.labels.arrange(data, what)
            if any(Labels.of(data))
            else as_array(on_one_device(data), what)
        )
        array = self._shaped(array if is_traced(array) else np.asarray(array), what)
        if not is_traced(array):
            self._check_finite(data, array, what, may_have_gaps)
        floats = as_real_parts(array, what) if self.is_complex else as_floats(array, what)
        if jnp.issubdtype(self.dtype, jnp.floating):
            floats = kept_rounded(floats.astype(jax.dtypes.canonicalize_dtype(self.dtype)))
        floats = floats.astype(self.floats.dtype)
        if not self.is_ragged:
            return floats
        return Ragged(floats, np.asarray(len(floats)) if length is None else length)

    def _shaped(self, array: Array, what: str) -> Array:
        if np.iscomplexobj(array) and not self.is_complex:
            raise TypeError(
                f"{what} is complex, but the simulator returns real numbers. Simulate both parts, "
                "or pass data.real."
            )
        if not (self.is_ragged or array.size):
            raise ValueError(f"{what} is empty: its shape is {array.shape}.")
        rows = array.shape[:1] if array.ndim else (1,)
        shape = rows + self.shape[1:] if self.is_ragged else self.shape
        if array.size and [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(
                f"{what} has shape {array.shape}, but the simulator returns {self.shape}. It must "
                "return one whole data set, shaped like the data; or a Ragged, if its rows vary."
            )
        if self.is_ragged and self.is_padded and shape[0] > self.shape[0]:
            raise ValueError(
                f"{what} has {shape[0]} rows, but the simulator's Ragged has room for "
                f"{self.shape[0]}. Pad its values to more rows than a run is likely to need."
            )
        return array.reshape(shape)

    def _check_finite(self, data: ArrayLike, array: Array, what: str, may_have_gaps: bool) -> None:
        def is_faulty(values: np.ndarray) -> np.ndarray:
            return (
                np.isinf(values) if may_have_gaps and not self.is_ragged else ~np.isfinite(values)
            )

        if is_faulty(array).any():
            values = as_numbers(data, what)
            index = np.argwhere(is_faulty(values))[0].tolist()
            cure = "Leave its row out of the Ragged." if self.is_ragged else _GAP
            raise ValueError(f"{cell_name(data, index, what)} is missing or infinite. {cure}")


def is_part(node: object) -> bool:
    """A list of like things and a tuple of numbers are each one array, and not several parts."""
    if type(node) not in (list, tuple):
        return isinstance(node, Ragged)
    if any(isinstance(x, Mapping | Ragged) or is_frame(x) for x in node):  # type: ignore[attr-defined]
        return False
    shapes = {(len(x),) if isinstance(x, list | tuple) else np.shape(x) for x in node}  # type: ignore[attr-defined]
    return shapes == {()} or (type(node) is list and len(shapes) == 1)


def matched(form: Tree, given: Any, what: str) -> list[Any]:
    """What `given` holds for each `Part` in `form`."""
    if isinstance(form, Part):
        is_whole = not (isinstance(given, Mapping) or (isinstance(given, Ragged) > form.is_ragged))
        if is_whole:
            return [given]
        raise TypeError(
            f"{what} is a {type(given).__name__}, but the simulator returns an array there."
        )
    children, _ = jax.tree_util.flatten_one_level_with_keys(form)
    steps, forms = zip(*children, strict=True) if (children := list(children)) else ((), ())
    if isinstance(form, Mapping):
        given = columns_of(given, what) if is_frame(given) else given
        if not (isinstance(given, Mapping) and given.keys() == form.keys()):
            found = f"has the parts {list(given)}" if isinstance(given, Mapping) else "is no dict"
            raise ValueError(f"{what} {found}, but the simulator returns the parts {list(form)}.")
        own = [given[step.key] for step in steps]
    elif isinstance(form, list | tuple):
        if isinstance(given, Mapping) or is_frame(given) or _count(given) != len(form):
            raise ValueError(
                f"{what} must be a tuple of {len(form)} parts, as the simulator returns; got a "
                f"{type(given).__name__} of length {_count(given)}."
            )
        own = list(given)
    elif form is None or type(given) is type(form):
        own = list(jax.tree_util.flatten_one_level(given)[0]) if forms else []
    else:
        raise TypeError(f"{what} must be a {type(form).__name__}, as the simulator returns.")
    return [
        part
        for step, inner, value in zip(steps, forms, own, strict=True)
        for part in matched(inner, value, f"{what}{step}")
    ]


def _count(given: object) -> int:
    return len(given) if isinstance(given, list | tuple) or np.ndim(given) else 1  # type: ignore[arg-type]


def kept_rounded(array: Array) -> Array:
    """XLA may skip a cast to 16 bits that is widened again. If it did so for the runs and not for
    the data, the data would stand out."""
    is_narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4
    return jax.lax.optimization_barrier(array) if is_narrow and is_traced(array) else array
