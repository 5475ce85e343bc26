"""Long work in short compiled pieces, which can show progress, be interrupted and share cores."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import _blocking, _ledger
from rankest_jax._arrays import is_staged
from rankest_jax._sharding import device_count
from rankest_jax._types import Tree
from rankest_jax.inference._progress import bar
from rankest_jax.inference._request import Request

# A piece simulates about so many of the device's largest batches.
_BATCHES_PER_PIECE = 2
# A data set of fewer numbers takes as long as one of so many.
_LEAST_SIZE = 50
# Several pieces for each thread let them all end at about the same time.
_PIECES_PER_THREAD = 4
# The data sets of all threads together hold at most so many numbers.
_THREADED_VALUES = 2**20


@jax.jit
def no_preparation(request: Request, options: Any) -> None:
    """For jobs that share nothing."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Jobs:
    """Numbered jobs, with some work that comes before them all. Both functions are jitted."""

    request: Request
    options: Any
    prepare: Any = jax.tree.static()
    """`prepare(request, options)` gives what all jobs need."""
    work: Any = jax.tree.static()
    """`work(request, options, prepared, indices, *settings)` does some of the jobs."""
    settings: tuple[Any, ...] = jax.tree.static()
    count: int = jax.tree.static()
    ranks: int = jax.tree.static()
    """About so many make up a job."""

    def run(self, progress: bool | None) -> tuple[Tree, Tree]:
        """What was prepared, and the results of all jobs."""
        return self.as_one_program() if is_staged(self) else self.in_pieces(progress)

    @jax.jit
    def as_one_program(self) -> tuple[Tree, Tree]:
        prepared = self.prepare(self.request, self.options)

        def on_piece(indices: jax.Array) -> Tree:
            return self.work(self.request, self.options, prepared, indices, *self.settings)

        indices = jnp.arange(self.count, dtype="int32")
        return prepared, _blocking.map_batches(on_piece, indices, self._piece_size)

    def in_pieces(self, progress: bool | None) -> tuple[Tree, Tree]:
        with self.runner(self._piece_size, progress, total=self.count) as (prepared, run):
            return prepared, run(np.arange(self.count))

    @contextlib.contextmanager
    def runner(
        self, size: int, progress: bool | None, **bar_options: Any
    ) -> Iterator[tuple[Any, Callable[[np.ndarray], Any]]]:
        """What was prepared, and an eager function of indices that does `size` at a time."""
        inputs, is_64_bit = (self.request, self.options), jax.config.read("jax_enable_x64")

        def on_piece(piece: np.ndarray) -> Tree:
            with jax.enable_x64(is_64_bit):
                found = work(*inputs, prepared, np.resize(piece, size).astype("int32"))
                return jax.device_get(jax.block_until_ready(found))

        def run(indices: np.ndarray) -> Tree:
            pieces, results = np.split(indices, range(size, len(indices), size)), []
            for piece, result in zip(pieces, each(on_piece, pieces), strict=True):
                _ledger.raise_errors()
                shown.update(len(piece))
                results.append(result)
            return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(indices)], *results)

        pool = ThreadPoolExecutor(self._threads)
        each: Any = pool.map if self._threads > 1 else map
        try:
            # JAX's settings belong to a thread, so both are lowered here, and then compile at once.
            first = self.prepare.trace(*inputs)
            compiling, indices = pool.submit(first.lower().compile), np.zeros(size, "int32")
            work = self.work.lower(*inputs, first.out_info, indices, *self.settings).compile()
            prepared = jax.device_put(compiling.result()(*inputs), work.input_shardings[0][2])
            with bar(progress, **bar_options) as shown:
                yield prepared, run
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    @property
    def _piece_size(self) -> int:
        request = self.request
        values = _BATCHES_PER_PIECE * _blocking.for_device().simulated_values
        limit = max(values // (self.ranks * request.m * max(request.data.size, _LEAST_SIZE)), 1)
        limit *= device_count(request.mesh)
        if self._threads > 1:
            limit = min(limit, _blocking.ceil_div(self.count, _PIECES_PER_THREAD * self._threads))
        return _blocking.even_split(self.count, limit)[1]

    @property
    def _threads(self) -> int:
        # A mesh's devices must take pieces in one order, and a Python simulator may keep state.
        if self.request.mesh or self.request.model.is_python or not _blocking.for_device().threaded:
            return 1
        return min(os.process_cpu_count() or 1, max(_THREADED_VALUES // self.request.data.size, 1))
