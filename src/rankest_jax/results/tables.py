"""Showing a result as a table: in a terminal, in a notebook and in pandas."""

import abc
import html
from typing import Any

import jax
import numpy as np
lazy import pandas

from rankest_jax._backend.inputs import is_traced
from rankest_jax._backend.types import Array, Tree


class Tabular(abc.ABC):
    """A result with a row for each parameter, and some lines of text below."""

    @abc.abstractmethod
    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The table's labels, and its columns by name."""

    @abc.abstractmethod
    def _notes(self) -> list[str]: ...

    @abc.abstractmethod
    def _is_single(self) -> bool: ...

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by parameter. It needs pandas."""
        if not self._is_single():
            raise ValueError(
                "to_frame needs one concrete result. Take one from a batch with "
                "jax.tree.map(lambda leaf: leaf[i], results)."
            )
        labels, columns = self._rows()
        return pandas.DataFrame(jax.device_get(columns), labels, list(columns))

    def __repr__(self) -> str:
        if not self._is_single():
            return f"{type(self).__name__}(batched or traced)"
        return "\n".join([table(*self._rows()), *self._notes()])

    def _repr_html_(self) -> str | None:
        if not self._is_single():
            return None

        def tags(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        head, *body = _cells(*self._rows())
        rows = [tags("th", head), *(tags("th", row[:1]) + tags("td", row[1:]) for row in body)]
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>{tags('p', self._notes())}"


def is_single(scalar: Array) -> bool:
    """Whether a result with this scalar field is one concrete result, to be put in words."""
    return isinstance(scalar, jax.Array | np.ndarray) and not is_traced(scalar) and not scalar.ndim


def members(batch: Tree, count: int) -> list[Any]:
    """The results that `vmap` stacked."""
    batch = jax.device_get(batch)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(count)]


def _cells(labels: tuple[str, ...], columns: dict[str, Any]) -> list[list[str]]:
    cells = [["", *columns]]
    for label, row in zip(labels, np.transpose(list(columns.values())), strict=True):
        # Enough digits to tell a row's numbers apart, however far from zero they are.
        spread, size = np.ptp(row), np.abs(row).max()
        digits = 4 + (int(np.clip(np.log10(size / spread) - 1, 0, 11)) if spread > 0 else 0)
        cells.append([label, *(f"{value:#.{digits}g}".rstrip(".") for value in row)])
    return cells


def table(labels: tuple[str, ...], columns: dict[str, Any]) -> str:
    cells = _cells(labels, columns)
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, values, others, strict=True)])
        for name, *values in cells
    )
