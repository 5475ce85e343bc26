"""The first runs at θ, on which everything else is tuned."""

from typing import NamedTuple, Self

from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream
from rankest_jax.simulation.structure import Description

# The pilot has about so many values in each column, unless it would hold too many in all.
_VALUES, _MOST_VALUES, _FEWEST_RUNS, _MOST_RUNS = 1000, 2**22, 20, 100


class Pilot(NamedTuple):
    samples: Array
    """(members, runs, ...). A run that failed is replaced by one that did not."""
    own: Array
    """False for such a repeat."""
    descriptions: list[Description]
    """Of each table."""

    @classmethod
    def of(cls, runs: Runs, vectors: Array) -> Self:
        length = min(table.rows for table in runs.model.output.tables)
        count = min(_VALUES // length, _MOST_VALUES // runs.sample.size) // 10 * 10
        samples, own = pilot_runs(runs, vectors, min(max(count, _FEWEST_RUNS), _MOST_RUNS))
        tables = runs.model.output.excerpts(frozen(samples))
        return cls(samples, own, [Description.of(values, own) for values in tables])


def pilot_runs(
    runs: Runs, vectors: Array, count: int, first: int = 0, wanted: Array | bool = True
) -> tuple[Array, Array]:
    """Runs that are independent of all slots, and which of them are not repeats of another."""
    numbers = Stream.PILOT.numbers(first + xp.arange(count))
    samples, succeeded, _ = runs.draw(numbers, vectors[:, None], wanted)
    found = succeeded.sum(1, keepdims=True)
    order = xp.argsort(~succeeded, axis=1, stable=True)
    places = xp.take_along_axis(order, xp.arange(count) % xp.maximum(found, 1), 1)
    return samples[xp.arange(len(samples))[:, None], places], xp.arange(count) < found
