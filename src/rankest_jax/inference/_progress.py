"""Long work in short pieces, which can show progress and be interrupted."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import std

from rankest_jax._backend.loops import in_groups
from rankest_jax._backend.namespace import is_on_host
from rankest_jax._backend.types import Array, Tree

_QUIET_SECONDS = 2


class _Bar(std.tqdm):
    # tqdm's own lock is also one between processes, and making it fixes their start method.
    _lock = std.TqdmDefaultWriteLock.th_lock


def bar(progress: bool | None, **options: Any) -> std.tqdm:
    return _Bar(disable=progress is False, delay=0 if progress else _QUIET_SECONDS, **options)


@contextlib.contextmanager
def in_pieces(
    function: Callable[[Array], Tree], size: int, progress: bool | None, **options: Any
) -> Iterator[Callable[[Array], Tree]]:
    """A function of indices that hands them to `function`, `size` at a time."""
    if not is_on_host():
        yield lambda indices: in_groups(function, indices, size)
        return

    def run(indices: np.ndarray) -> Tree:
        results = []
        for piece in np.split(indices, range(size, len(indices), size)):
            results.append(function(piece))
            shown.update(len(piece))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)

    with bar(progress, **options) as shown:
        yield run
