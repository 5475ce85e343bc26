"""Long work in short compiled pieces, so that it can show its progress and be interrupted."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from rankest_jax import _blocking, _ledger
from rankest_jax._arrays import is_traced
from rankest_jax._sharding import device_count
from rankest_jax.inference._checks import check_progress
from rankest_jax.inference._problem import Request

# A piece simulates about so many of the device's largest batches.
_BATCHES_PER_PIECE = 8
# A data set of fewer numbers takes as long as one of so many.
_LEAST_SIZE = 50
_QUIET_SECONDS = 2


def bar(progress: bool | None, **options: Any) -> tqdm:
    check_progress(progress)
    return tqdm(disable=progress is False, delay=0 if progress else _QUIET_SECONDS, **options)


def piece_size(request: Request, ranks: int) -> int:
    """How many jobs make a piece, if each costs about so many `ranks`."""
    values = _BATCHES_PER_PIECE * _blocking.for_device().simulated_values
    jobs = max(values // (ranks * request.m * max(request.data.size, _LEAST_SIZE)), 1)
    return jobs * device_count(request.mesh)


def in_pieces(work: Callable[[Any], Any], count: int, limit: int, progress: bool | None) -> Any:
    """`work` on the indices below `count`, at most `limit` at a time."""
    indices, size = np.arange(count, dtype="int32"), _blocking.even_split(count, limit)[1]
    first = work(indices[:size])
    if is_traced(first):
        return _blocking.map_batches(work, jnp.asarray(indices), limit)
    with bar(progress, total=count, initial=size) as shown:
        return _join([first, *_pieces(work, indices[size:], size, shown)], count)


def on_indices(work: Callable[[Any], Any], indices: np.ndarray, size: int, shown: tqdm) -> Any:
    """Eager `work` on any number of indices, in calls of one `size` that compile once."""
    return _join(list(_pieces(work, indices.astype("int32"), size, shown)), len(indices))


def _pieces(work: Callable[[Any], Any], indices: np.ndarray, size: int, shown: tqdm) -> Iterator:
    for start in range(0, len(indices), size):
        piece = indices[start : start + size]
        yield jax.device_get(work(np.resize(piece, size)))
        _ledger.raise_errors()
        shown.update(len(piece))


def _join(pieces: list[Any], count: int) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)
