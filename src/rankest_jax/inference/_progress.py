"""Long work in short compiled pieces, which can show progress, be interrupted and share cores."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from rankest_jax import _blocking, _ledger
from rankest_jax._arrays import is_staged
from rankest_jax._sharding import device_count
from rankest_jax.inference._checks import check_progress
from rankest_jax.inference._problem import Request

# A piece simulates about so many of the device's largest batches.
_BATCHES_PER_PIECE = 2
# A data set of fewer numbers takes as long as one of so many.
_LEAST_SIZE = 50
# Several pieces for each thread let them all end at about the same time.
_PIECES_PER_THREAD = 4
# The data sets of all threads together hold at most so many numbers.
_THREADED_VALUES = 2**22
_QUIET_SECONDS = 2


def bar(progress: bool | None, **options: Any) -> tqdm:
    check_progress(progress)
    return tqdm(disable=progress is False, delay=0 if progress else _QUIET_SECONDS, **options)


@dataclasses.dataclass(frozen=True)
class Jobs:
    """Numbered jobs, which the jitted `function(request, *arguments, indices, **static)` does."""

    function: Any
    request: Request
    arguments: tuple[Any, ...]
    static: dict[str, Any]

    def run(self, count: int, ranks: int, progress: bool | None) -> Any:
        """The results of the first `count` jobs, each of which costs about so many `ranks`."""
        request = self.request
        values = _BATCHES_PER_PIECE * _blocking.for_device().simulated_values
        limit = max(values // (ranks * request.m * max(request.data.size, _LEAST_SIZE)), 1)
        limit *= device_count(request.mesh)
        if self._threads > 1:
            limit = min(limit, _blocking.ceil_div(count, _PIECES_PER_THREAD * self._threads))
        size = _blocking.even_split(count, limit)[1]
        work = functools.partial(self.function, request, *self.arguments, **self.static)
        # These hold the inputs, and also what the user's functions close over.
        if is_staged(jax.make_jaxpr(work)(np.zeros(size, "int32")).consts):
            return _blocking.map_batches(work, jnp.arange(count, dtype="int32"), size)
        with self.runner(size, progress, total=count) as run:
            return run(np.arange(count))

    @contextlib.contextmanager
    def runner(
        self, size: int, progress: bool | None, **bar_options: Any
    ) -> Iterator[Callable[[np.ndarray], Any]]:
        """An eager function of any number of indices, which does `size` of them at a time."""
        check_progress(progress)
        inputs, is_64_bit = (self.request, *self.arguments), jax.config.read("jax_enable_x64")
        # JAX's settings belong to a thread, so the code is compiled in the caller's.
        compiled = self.function.lower(*inputs, np.zeros(size, "int32"), **self.static).compile()

        def on_piece(piece: np.ndarray) -> Any:
            with jax.enable_x64(is_64_bit):
                found = compiled(*inputs, np.resize(piece, size).astype("int32"))
                return jax.device_get(jax.block_until_ready(found))

        def run(indices: np.ndarray) -> Any:
            pieces, results = np.split(indices, range(size, len(indices), size)), []
            for piece, result in zip(pieces, each(on_piece, pieces), strict=True):
                _ledger.raise_errors()
                shown.update(len(piece))
                results.append(result)
            return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(indices)], *results)

        pool = ThreadPoolExecutor(self._threads)
        each: Any = pool.map if self._threads > 1 else map
        try:
            with bar(progress, **bar_options) as shown:
                yield run
        finally:
            pool.shutdown(cancel_futures=True)

    @property
    def _threads(self) -> int:
        # A mesh's devices must take pieces in one order, and a Python simulator may keep state.
        if self.request.mesh or self.request.model.is_python or not _blocking.for_device().threaded:
            return 1
        # A cluster's job may be allowed few of its machine's cores.
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return min(cores, max(_THREADED_VALUES // self.request.data.size, 1))
