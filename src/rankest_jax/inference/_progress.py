"""Long work in short compiled pieces, so that it can show its progress and be interrupted."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from rankest_jax import _blocking
from rankest_jax._arrays import is_traced
from rankest_jax.inference._problem import Request

# A piece simulates about so many of the device's largest batches.
_BATCHES_PER_PIECE = 8
_QUIET_SECONDS = 2


def in_pieces(
    work: Callable[[Any], Any], count: int, request: Request, ranks: int, progress: bool | None
) -> Any:
    """`work` on the indices below `count`, each of which costs about so many `ranks`."""
    if not (progress is None or isinstance(progress, bool)):
        raise TypeError(f"progress must be True, False or None; got {progress!r}.")
    values = _BATCHES_PER_PIECE * _blocking.for_device().simulated_values
    limit = values // (ranks * request.m * request.data.size)
    pieces, size = _blocking.even_split(count, limit)
    first, *others = np.minimum(np.arange(pieces * size, dtype="int32"), count - 1).reshape(
        -1, size
    )

    done = [work(first)]
    if is_traced(done):
        return _blocking.map_batches(work, jnp.arange(count, dtype="int32"), limit)
    delay = 0 if progress else _QUIET_SECONDS
    with tqdm(total=count, initial=size, disable=progress is False, delay=delay) as bar:
        for indices in others:
            done.append(jax.device_get(work(indices)))
            bar.update(indices[-1] + 1 - indices[0])
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *done)
