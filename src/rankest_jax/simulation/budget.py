"""Counting the runs of an eager call, and stopping them at a limit."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator

from rankest_jax._backend.loops import Exhausted


@dataclasses.dataclass
class Budget:
    limit: float = math.inf
    on_runs: Callable[[int], object] = lambda count: None
    used: int = 0
    is_spent: bool = False
    is_counted: bool = True
    """False once a compiled loop has made runs of its own."""

    @contextlib.contextmanager
    def holding_back(self, count: int) -> Iterator[None]:
        self.limit -= count
        try:
            yield
        finally:
            self.limit += count

    def spend(self, count: int) -> None:
        """Once one batch is refused all later ones are too, so that the search winds down."""
        self.is_spent |= self.used + count > self.limit
        if self.is_spent:
            raise Exhausted
        self.used += count
        self.on_runs(count)
