"""The progress bar."""

from typing import Any

from tqdm import std

_QUIET_SECONDS = 2


class _Bar(std.tqdm):
    # tqdm's own lock is also one between processes, and making it fixes their start method.
    _lock = std.TqdmDefaultWriteLock.th_lock


def bar(progress: bool | None, **options: Any) -> std.tqdm:
    return _Bar(disable=progress is False, delay=0 if progress else _QUIET_SECONDS, **options)
