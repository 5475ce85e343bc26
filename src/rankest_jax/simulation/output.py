"""The form of a simulator's output, to and from the real arrays that are ranked.

A *sample* is one run as the library sees it: one array of floats, which holds one or more *tables*.
Parts with equally many rows are the columns of one table, so that features see how they move
together. A ragged part has tables that stand for it, and its own rows come last.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from rankest_jax._backend.inputs import is_traced, library_for
from rankest_jax._backend.types import Array, Tree, TreeDef
from rankest_jax.simulation import ragged
from rankest_jax.simulation.parts import Part, matched
from rankest_jax.simulation.ragged import Ragged
from rankest_jax.simulation.rough import excerpt, grid_of, turned


class Table(NamedTuple):
    shape: tuple[int, ...]
    start: int | None = None
    """In a flat sample. It is None if the table is the whole sample."""
    is_derived: bool = False
    """Whether it stands for a ragged part."""

    @property
    def rows(self) -> int:
        return grid_of(self.shape)[0]

    def of(self, samples: Array) -> Array:
        if self.start is None:
            return samples
        cells = samples[..., self.start : self.start + math.prod(self.shape)]
        return cells.reshape(samples.shape[:-1] + self.shape)

    def values(self, samples: Array) -> Array:
        """(..., columns, rows)."""
        return turned(self.of(samples), self.shape)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Output:
    tree: TreeDef
    parts: tuple[Part, ...]

    @classmethod
    def of(
        cls, run: Tree, describe: Callable[[str, Any], Part], is_leaf: Callable[[Any], bool]
    ) -> Output:
        """`describe` takes the path and the value of each part of the `run`."""
        leaves, tree = jax.tree.flatten_with_path(run, is_leaf)
        parts = tuple(describe(jax.tree_util.keystr(path), leaf) for path, leaf in leaves)
        if not parts:
            raise TypeError(f"The simulator must return arrays, shaped like the data; got {run!r}.")
        for part in parts:
            if not math.prod(part.shape) or (part.is_ragged and not part.shape):
                raise ValueError(
                    f"The simulator's output{part.path} has shape {part.shape}, and so no rows. "
                    "If their number varies, return Ragged(values)."
                )
        return cls(tree, parts)

    @functools.cached_property
    def form(self) -> Tree:
        return self.tree.unflatten(self.parts)

    @functools.cached_property
    def _joined(self) -> dict[int, list[int]]:
        """For each number of rows, the places of the parts that always have it."""
        joined = collections.defaultdict(list)
        for place, part in enumerate(self.parts):
            if not part.is_ragged:
                joined[part.grid[0]].append(place)
        return joined

    @functools.cached_property
    def _ragged(self) -> list[int]:
        return [place for place, part in enumerate(self.parts) if part.is_ragged]

    @functools.cached_property
    def _stretches(self) -> list[Table]:
        """The tables, and then the length and the rows of each ragged part."""
        grids = [self.parts[place].grid for place in self._ragged]
        shapes = [(n, sum(self.parts[i].grid[1] for i in own)) for n, own in self._joined.items()]
        if len(shapes) == 1 and not grids:
            return [Table(self.parts[0].floats.shape if len(self.parts) == 1 else shapes[0])]
        shapes += [shape for grid in grids for shape in ragged.table_shapes(grid[1])]
        whole = [*shapes, *(shape for grid in grids for shape in [(1, 1), grid])]
        starts = itertools.accumulate(map(math.prod, whole), initial=0)
        return [Table(s, next(starts), i >= len(self._joined)) for i, s in enumerate(whole)]

    @property
    def tables(self) -> list[Table]:
        return self._stretches[: len(self._stretches) - 2 * len(self._ragged)]

    @property
    def sample(self) -> jax.ShapeDtypeStruct:
        """The shape and type of a sample."""
        shape, start, _ = self._stretches[-1]
        dtype = np.result_type(*(part.floats.dtype for part in self.parts))
        return jax.ShapeDtypeStruct(shape if start is None else (start + math.prod(shape),), dtype)

    def excerpts(self, samples: Array) -> list[Array]:
        return [excerpt(table.of(samples), table.shape) for table in self.tables]

    def packed(self, parts: list[Any]) -> Array:
        """Samples, from each part's floats for several runs."""
        xp = library_for(parts)
        if len(parts) == 1 and not self._ragged:
            return parts[0]
        count = len(jax.tree.leaves(parts)[0])
        pieces = [
            xp.concatenate([parts[place].reshape(count, rows, -1) for place in own], 2)
            for rows, own in self._joined.items()
        ]
        both = [_of_ragged(xp, self.parts[place], *parts[place]) for place in self._ragged]
        pieces += [piece for side in (0, 1) for own in both for piece in own[side]]
        flat = xp.concatenate([piece.reshape(count, -1) for piece in pieces], 1)
        return flat.reshape(count, *self.sample.shape).astype(self.sample.dtype)

    def restored(self, samples: Array) -> Tree:
        """A sample, or a stack of them, in the form that the user's functions expect."""
        stack, found = samples.shape[: samples.ndim - self.sample.ndim], {}
        for table, (rows, own) in zip(self.tables, self._joined.items(), strict=False):
            cells, start = table.of(samples).reshape(*stack, rows, -1), 0
            for place in own:
                stop = start + self.parts[place].grid[1]
                found[place] = self.parts[place].restored(cells[..., start:stop], stack)
                start = stop
        tail = itertools.batched(self._stretches[len(self.tables) :], 2, strict=True)
        for place, (count, values) in zip(self._ragged, tail, strict=True):
            length = count.of(samples).reshape(stack)
            length = samples.__array_namespace__().nan_to_num(length).astype(int)
            found[place] = Ragged(self.parts[place].restored(values.of(samples), stack), length)
        return self.tree.unflatten(found[place] for place in range(len(self.parts)))

    def observed(self, data: Any, may_have_gaps: bool = False) -> Array:
        """The user's data as a sample."""
        own = zip(self.parts, matched(self.form, data, "data"), strict=True)
        parts = [part.observed(given, may_have_gaps) for part, given in own]
        return self.packed(jax.tree.map(lambda array: array[None], parts))[0]

    def check_room(self, sample: Array) -> None:
        """Refuse data that the user's own functions would not see whole."""
        counts = self._stretches[len(self.tables) :: 2]
        for place, count in zip(self._ragged, counts, strict=True):
            part = self.parts[place]
            if not is_traced(sample) and count.of(sample).item() > part.shape[0]:
                raise ValueError(
                    f"data{part.path} has more than the {part.shape[0]} rows that your own "
                    "functions would get. Pad the simulator's values, and give Ragged a length."
                )


def _of_ragged(
    xp: Any, part: Part, values: Array, length: Array
) -> tuple[list[Array], list[Array]]:
    """Its tables; and its length and rows, with zeros for padding. Too long a run is NaN."""
    room, columns = part.grid
    values = values.reshape(*values.shape[:2], columns)
    values = xp.pad(values, [(0, 0), (0, max(room - values.shape[1], 0)), (0, 0)])
    is_sound = (length >= 0) & (length <= values.shape[1]) & (length % 1 == 0)
    length = xp.where(is_sound, length, 0).astype(int)
    values = xp.where((xp.arange(values.shape[1]) < length[:, None])[..., None], values, 0)
    count = xp.where(is_sound & xp.isfinite(values).all((1, 2)), length, xp.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        return ragged.tables(xp, values, length), [count.astype(values.dtype), values[:, :room]]
