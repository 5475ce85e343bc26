"""Which runs share a call of a vectorised Python simulator.

One generator serves a whole call, so a run's randomness depends on its place in it. Each run has a
fixed place in a fixed block of its stream, whatever else is asked for. That keeps a test the same
in every call, and keeps the random numbers common to the two sides of a pair.
"""

from typing import NamedTuple

import numpy as np

from rankest_jax.simulation.streams import ATTEMPT, STREAM, Stream

# About as many runs as are wanted together.
_SIZES = {
    Stream.PILOT: 20,
    Stream.AXES: 4,
    Stream.RIVALS: 4,
    Stream.WEIGHTS: 12,
    Stream.PAIRS: 10,
    Stream.EXTRAS: 40,
    Stream.ENDS: 40,
    Stream.SCAN: 30,
    Stream.CLOUDS: 20,
    Stream.MATCHES: 100,
    Stream.ALTERNATIVES: 100,
    Stream.PARTNERS: 100,
}
_MOST_VALUES = 2**22


class Batches(NamedTuple):
    seeds: np.ndarray
    sources: np.ndarray
    """For each call and each place in it, the run whose θ it takes."""
    places: np.ndarray
    """Of each run, among those of all calls."""


def batches_of(seeds: np.ndarray, vectors: np.ndarray, values: int) -> Batches:
    """For runs of so many `values` from one stream. A seed is a key's words and a run's number."""
    stream = int(seeds[0, 2]) // STREAM
    size = min(_SIZES.get(stream, 1), max(_MOST_VALUES // values, 1))  # type: ignore[call-overload]
    offsets = seeds[:, 2] % ATTEMPT % size
    blocks = seeds - offsets[:, None] * np.uint32([0, 0, 1])
    # One θ may take more random numbers than another, so only a search mixes them in a call.
    is_mixed = stream in (Stream.SCAN, Stream.CLOUDS, Stream.MATCHES)
    keys = np.hstack([blocks, vectors[:, : 0 if is_mixed else None]]).astype(float)
    rows = keys.view(f"V{keys.itemsize * keys.shape[1]}")[:, 0]
    _, firsts, calls = np.unique(rows, return_index=True, return_inverse=True)
    sources = np.repeat(firsts[:, None], size, 1)
    sources[calls, offsets] = np.arange(len(seeds))
    return Batches(blocks[firsts], sources, calls * size + offsets)
