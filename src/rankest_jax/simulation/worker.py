"""What a worker does with a Python simulator. It imports NumPy alone, so that it starts quickly."""

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    simulate: Callable[..., Any]
    args: tuple[Any, ...]

    def once(self, rng: np.random.Generator, theta: dict[str, Any]) -> Any:
        # The simulator may write to θ, and later to what it returned.
        own = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in theta.items()}
        try:
            run = self.simulate(rng, own, *self.args)
        except Exception as error:
            error.add_note(blame(theta))
            raise
        return run.copy() if type(run) is np.ndarray else copy.deepcopy(run)

    def calls(self, seeds: np.ndarray, thetas: list[dict[str, Any]]) -> tuple[list[Any], float]:
        """What each call returns, and the seconds that they took."""
        begin = time.perf_counter()
        calls = zip(map(np.random.default_rng, seeds), thetas, strict=True)
        return [self.once(*call) for call in calls], time.perf_counter() - begin


def blame(theta: dict[str, Any]) -> str:
    """A note for an exception that the simulator raised."""
    with np.printoptions(threshold=20):
        shown = {
            name: v.tolist() if np.size(v) <= 20 and hasattr(v, "tolist") else v
            for name, v in theta.items()
        }
        return f"The simulator was called with theta = {shown}."
