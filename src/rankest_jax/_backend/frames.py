"""Reading the tables of pandas and its like, without importing them."""

import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from rankest_jax._backend.types import ArrayLike

type Names = tuple[Hashable, ...] | None


def is_frame(values: object) -> bool:
    return hasattr(values, "columns")


class Labels(NamedTuple):
    """The names along a table's two axes. An axis that is only numbered has None."""

    rows: Names = None
    columns: Names = None

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        # Only text names a row: numbers and dates are often left over from sorting or selecting.
        index = getattr(values, "index", None)
        is_text = getattr(index, "inferred_type", None) == "string"
        columns = tuple(values.columns) if is_frame(values) else ()
        is_named = columns != tuple(range(len(columns)))
        return cls(tuple(values.index) if is_text else None, columns if is_named else None)

    def arrange(self, values: ArrayLike, what: str) -> np.ndarray:
        """The numbers of `values`, in this order along each axis that both have names for."""
        array = as_numbers(values, what)
        for axis, (given, wanted) in enumerate(zip(Labels.of(values), self, strict=True)):
            if given and wanted and given != wanted:
                array = array.take(_places(given, wanted, what, self._fields[axis]), axis)
        return array


def _places(
    given: tuple[Hashable, ...], wanted: tuple[Hashable, ...], what: str, axis: str
) -> list[int]:
    places = {name: place for place, name in enumerate(given)}
    if places.keys() != set(wanted) or not len(places) == len(given) == len(wanted):
        raise ValueError(
            f"{what} has the {axis} {_listed(given)}, where {_listed(wanted)} are expected. "
            "They are matched by name, so give both the same names, once each."
        )
    return [places[name] for name in wanted]


def _listed(names: tuple[Hashable, ...]) -> str:
    return str(list(names[:12])) + f" and {len(names) - 12} more" * (len(names) > 12)


def columns_of(frame: Any, what: str) -> dict[Hashable, Any]:
    names = list(frame.columns)
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{what} has the column {repeated!r} more than once. Rename or drop one.")
    return {name: frame[name] for name in names}


def as_numbers(values: ArrayLike, what: str) -> np.ndarray:
    """`values` as a NumPy array of numbers, with NaN for a missing one. Text is never parsed."""
    if is_frame(values):
        columns = columns_of(values, what)
        if (array := np.asarray(values)).dtype.kind in "biufc":
            return array
        return np.column_stack([as_numbers(v, f"{what}[{k!r}]") for k, v in columns.items()])
    if np.ma.is_masked(values):
        return np.where(values.mask, np.nan, as_numbers(values.data, what))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise TypeError(f"{what} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind == "O":
        missing = np.asarray(values.isna()) if hasattr(values, "isna") else np.equal(array, None)
        array = np.where(missing, np.nan, array)
        if all(isinstance(cell, numbers.Number | np.bool) for cell in array.flat):
            array = array.astype(complex)
            return array if array.imag.any() else array.real
    if not np.can_cast(array.dtype, np.clongdouble):
        cells = (cell for cell in array.flat if not isinstance(cell, numbers.Real | np.bool))
        raise TypeError(
            f"{named(values, what)} must hold numbers; got {next(cells, array.dtype)!r}. Convert "
            "it first, as with pandas.to_numeric or, for labels, pandas.factorize; or leave it out."
        )
    return array


def named(values: ArrayLike, what: str) -> str:
    """`what`, with the name of the Series `values` unless it ends with that."""
    name = getattr(values, "name", None)
    return what if name is None or what.endswith(f"[{name!r}]") else f"{what}[{name!r}]"


def cell_name(values: ArrayLike, index: list[int], what: str) -> str:
    """Where the cell at `index` of `values` is, in words."""
    if is_frame(values):
        return f"{what}[{list(values.columns)[index[1]]!r}] at row {index[0]}"
    return f"{named(values, what)} at index {index}"
