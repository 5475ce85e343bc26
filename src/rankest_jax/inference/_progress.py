"""The progress bar."""

from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 2


def bar(progress: bool | None, **options: Any) -> tqdm:
    return tqdm(disable=progress is False, delay=0 if progress else _QUIET_SECONDS, **options)
