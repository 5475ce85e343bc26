"""MMD² between each data set and an extra sample of its own, as a reference variable."""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.blocking import ceil_div
from rankest_jax._backend.inputs import as_columns, as_count
from rankest_jax._backend.types import Array, Tree
from rankest_jax.kernels import Kernel, mmd2, rbf
from rankest_jax.kernels._families import KernelFunction, as_kernel
from rankest_jax.kernels._landmarks import Landmarks
from rankest_jax.references._reference import Reference
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.output import Table
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream

# Simulated rows that set the default bandwidth, and that serve as landmarks.
_PILOT_ROWS = 256


class Context(NamedTuple):
    kernel: Kernel | None
    """None for the user's, which is the same at every θ."""
    landmarks: Landmarks | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MMD(Reference):
    kernel: Kernel | None
    unbiased: bool = jax.tree.static()
    lags: int = jax.tree.static()
    exact_up_to: int = jax.tree.static()

    @property
    def paired(self) -> bool:
        return True

    @property
    def signed(self) -> bool:
        return self.unbiased

    def traced(self, model: Model) -> Reference:
        if len(tables := model.output.tables) == 1:
            return self._for_rows(tables[0], model.output.sample.dtype)
        return Summed([self._suited(t)._for_rows(t, model.output.sample.dtype) for t in tables])

    def _suited(self, table: Table) -> Self:
        """For one of several tables, which may be too short for the options."""
        lags = min(self.lags, table.shape[0] - 1)
        kernel, unbiased = None if table.is_derived else self.kernel, table.shape[0] - lags > 1
        return dataclasses.replace(
            self, kernel=kernel, lags=lags, unbiased=self.unbiased and unbiased
        )

    def _for_rows(self, table: Table, dtype: np.dtype) -> Self:
        row = jax.ShapeDtypeStruct((math.prod(table.shape[1:]) * (self.lags + 1),), dtype)
        return dataclasses.replace(self, kernel=self.kernel and self.kernel.traced(row))

    def prepare(self, runs: Runs, vectors: Array) -> Context:
        rows = runs.table.rows
        if (length := rows - self.lags) < 1:
            raise ValueError(f"lags={self.lags} needs more rows than the data's {rows}.")
        if self.kernel is not None and length <= self.exact_up_to:
            return Context(None, None)
        numbers = Stream.PILOT.numbers(np.arange(max(ceil_div(2 * _PILOT_ROWS, length), 2)))
        pilot = runs.draw(numbers, vectors[:, None])
        return runs.model.compiled.map(MMD._tuned, (), self, pilot[:2], runs.capacity(len(numbers)))

    def summarise(
        self, runs: Runs, context: Tree, samples: Array, partners: Array, slots: Array
    ) -> Array:
        return runs.apply(MMD._of_slot, self, context, samples, partners, owner=runs.model.compiled)

    def _tuned(self, pilot: tuple[jax.Array, jax.Array]) -> Context:
        windows = jax.vmap(self._windows)(pilot[0])
        length, pool = windows.shape[1], jax.lax.collapse(windows, 0, 2)
        usable = jnp.repeat(pilot[1], length)
        chosen = np.linspace(0, len(pool) - 1, _PILOT_ROWS).astype(int)
        # A partner from another run and another place in it, since neighbours may be dependent.
        partners = (chosen + length + length // 2) % len(pool)
        kernel = self.kernel or rbf(
            _bandwidths(pool[chosen] - pool[partners], usable[chosen] & usable[partners])
        )
        landmarks = None if length <= self.exact_up_to else Landmarks.of(kernel, pool[chosen])
        return Context(None if self.kernel else kernel, landmarks)

    def _of_slot(self, context: Context, sample: jax.Array, partner: jax.Array) -> jax.Array:
        x, y, kernel = self._windows(sample), self._windows(partner), self.kernel or context.kernel
        assert kernel is not None
        if context.landmarks is None:
            return mmd2(x, y, kernel=kernel, unbiased=self.unbiased)
        return context.landmarks.mmd2(kernel, x, y, self.unbiased)

    def _windows(self, sample: jax.Array) -> jax.Array:
        rows = as_columns(sample)
        length = len(rows) - self.lags
        return jnp.hstack([rows[lag : lag + length] for lag in range(self.lags + 1)])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Summed(Reference):
    """Over the tables of an output. Each counts by its rows, which evens out their noise."""

    terms: list[MMD]

    @property
    def paired(self) -> bool:
        return True

    @property
    def signed(self) -> bool:
        return any(term.signed for term in self.terms)

    def prepare(self, runs: Runs, vectors: Array) -> list[Context]:
        return [
            term.prepare(own, vectors) for term, own in zip(self.terms, runs.tables, strict=True)
        ]

    def summarise(
        self, runs: Runs, context: Tree, samples: Array, partners: Array, slots: Array
    ) -> Array:
        return sum(
            own.sample.shape[0]
            * term.summarise(own, tuned, own.table.of(samples), own.table.of(partners), slots)
            for term, own, tuned in zip(self.terms, runs.tables, context, strict=True)
        )


def _bandwidths(differences: jax.Array, usable: jax.Array) -> jax.Array:
    """The median heuristic, column by column. Leaving out ties keeps it above zero for counts."""
    distances = jnp.where(usable[:, None] & (differences != 0), jnp.abs(differences), jnp.inf)
    middle = jnp.isfinite(distances).sum(0, keepdims=True) // 2
    medians = jnp.take_along_axis(jnp.sort(distances, axis=0), middle, axis=0)[0]
    return jnp.where(jnp.isfinite(medians), medians, 1) * math.sqrt(len(medians))


def mmd(
    kernel: Kernel | KernelFunction | None = None,
    *,
    unbiased: bool = False,
    lags: int | None = None,
    exact_up_to: int = 5000,
) -> Reference:
    """Z is the MMD² between the rows of a data set and those of an extra sample of its own.

    Args:
        kernel: One from `kernels`, or a function of two rows. The default is Gaussian. Its
            bandwidth in each column is √columns times the median distance between unequal values,
            in separate simulations at θ. Never take a bandwidth from the observed data: that
            breaks coverage without any sign.
        unbiased: Use the unbiased MMD².
        lags: For a series. Join each row with the `lags` rows before it, to see their dependence.
        exact_up_to: With more rows than this, project the kernel on 256 simulated rows (Nyström
            features), which takes linear time. Coverage stays exact.

    >>> from rankest_jax import kernels
    >>> mmd(kernels.rbf(1.0), lags=2) == mmd(kernels.rbf(1), lags=2)
    True
    """
    return MMD(
        None if kernel is None else as_kernel(kernel),
        bool(unbiased),
        0 if lags is None else as_count(lags, "lags", least=0),
        as_count(exact_up_to, "exact_up_to", least=0),
    )
