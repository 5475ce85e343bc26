"""What a Python simulator returns, checked and stacked.

A `size` is that of a vectorised simulator's batch, or None if a call makes one run.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rankest_jax._backend.frames import Labels, as_numbers
from rankest_jax.simulation.output import Output
from rankest_jax.simulation.parts import Part, is_part, matched
from rankest_jax.simulation.ragged import Ragged

_NAME = "The simulator's output"
# The user's functions get the rows of an unpadded part in room for so many, or for so many times
# those of the first run.
_LEAST_ROOM, _SPARE = 256, 4


def first_output(run: Any, size: int | None) -> Output:
    """The form that all runs must have."""

    def describe(path: str, given: Any) -> Part:
        is_ragged = isinstance(given, Ragged)
        values, length = given if is_ragged else (given, 0)
        array = as_numbers(values, _NAME + path)
        if size and (array.shape[:1] != (size,) or length is None):
            raise ValueError(
                f"{_NAME}{path} has shape {array.shape} for a batch of {size}. With "
                "vectorized=True every part needs the batch as its first axis, and a Ragged a "
                "length for each run."
            )
        shape = array.shape[bool(size) :]
        if length is None and shape:
            shape = (max(_SPARE * shape[0], _LEAST_ROOM), *shape[1:])
        labels = Labels.of(values)._replace(**{"rows": None} if is_ragged else {})
        # Single precision is kept, as the data must be rounded alike. All else becomes double.
        is_single = array.dtype in (np.float32, np.complex64)
        dtype = array.dtype if is_single else np.result_type(array.dtype, float)
        return Part(path, shape, dtype, Labels() if size else labels, is_ragged, length is not None)

    return Output.of(run, describe, is_part)


def gathered_parts(
    output: Output, calls: list[Any], size: int | None, blame: Callable[[int], str] | None = None
) -> list[Any]:
    """The floats of each part, for all runs. `blame` gives a note on a call that went wrong."""
    is_whole, found = isinstance(output.form, Part), []
    for number, run in enumerate(calls):
        try:
            own = [run] if is_whole else matched(output.form, run, _NAME)
            found.append([_conformed(*pair, size) for pair in zip(output.parts, own, strict=True)])
        except (TypeError, ValueError) as error:
            if blame:
                error.add_note(blame(number))
            raise
    return [_stacked(part, own) for part, *own in zip(output.parts, *found, strict=True)]


def _conformed(part: Part, given: Any, size: int | None) -> Any:
    """With the runs of one call along axis 0."""
    if isinstance(given, Ragged) != part.is_ragged:
        raise TypeError(f"{_NAME}{part.path} must be a Ragged in every run or in none.")
    values, length = given if part.is_ragged else (given, None)
    is_plain = type(values) is np.ndarray and values.dtype.kind in "biufc"
    array = values if is_plain else part.labels.arrange(values, _NAME + part.path)
    if array.dtype.kind == "c" and not part.is_complex:
        raise TypeError(
            "The simulator returned complex numbers, and earlier real ones. Return one kind in "
            "every run, as with .astype(complex)."
        )
    shape = (size, *part.shape) if size else part.shape
    if not part.is_padded:
        shape = (*array.shape[:1], *part.shape[1:])
        array = array if array.size else array.reshape(0, *part.shape[1:])
    if array.shape != shape:
        raise ValueError(
            f"{_NAME}{part.path} has shape {array.shape}, and earlier had {shape}. If its number "
            "of rows varies, return Ragged(values). Fill a run that failed with NaN."
        )
    array = array if size else array[None]
    if not part.is_ragged:
        return array
    length = np.broadcast_to(array.shape[1] if length is None else length, len(array))
    return Ragged(array, np.where(length > array.shape[1], -1, length))


def _stacked(part: Part, calls: list[Any]) -> Any:
    if not part.is_ragged:
        return _floats(part, np.concatenate(calls))
    lengths = np.concatenate([length for _, length in calls])
    room = max(values.shape[1] for values, _ in calls)
    padded, start = np.zeros((len(lengths), room, *part.shape[1:]), part.dtype), 0
    for values, _ in calls:
        padded[start : (start := start + len(values)), : values.shape[1]] = values
    return Ragged(_floats(part, padded), lengths)


def _floats(part: Part, runs: np.ndarray) -> np.ndarray:
    if part.is_complex:
        runs = (
            np.stack([runs.real, runs.imag], -1)
            if part.shape
            else np.c_[runs.real, runs.imag][:, None]
        )
    return runs.astype(part.floats.dtype)
