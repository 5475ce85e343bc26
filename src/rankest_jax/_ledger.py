"""The account of one eager call: its simulations, its budget, and what went wrong in them.

Compiled code is shared between calls, so it carries only a ledger's number, and calls back here.
"""

import collections
import contextlib
import contextvars
import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from rankest_jax._types import Array, Numeric, Tree

_REMEMBERED_BYTES, _BYTES_PER_ENTRY = 2**28, 300

_numbers = itertools.count(1)
_open: dict[int, Ledger] = {}
_current: contextvars.ContextVar[Ledger | None] = contextvars.ContextVar("ledger", default=None)


@dataclasses.dataclass
class Ledger:
    budget: float = math.inf
    on_runs: Callable[[int], Any] = lambda count: None
    simulator: Any = None
    """The Python simulator that the call is for, if any."""
    used: int = 0
    is_spent: bool = False
    """Whether a run was refused. All later ones are too, so the search winds down."""
    error: BaseException | None = None
    runs: collections.OrderedDict = dataclasses.field(default_factory=collections.OrderedDict)
    lock: Any = dataclasses.field(default_factory=threading.Lock)

    def grant(self, count: int) -> bool:
        """Whether so many more runs may be made. If so, they are counted."""
        with self.lock:
            self.is_spent |= self.used + count > self.budget
            if not self.is_spent:
                self.used += count
                self.on_runs(count)
            return not self.is_spent

    def remember(self, names: list[bytes], runs: np.ndarray) -> None:
        self.runs.update(zip(names, runs, strict=True))
        for _ in range(len(self.runs) - _REMEMBERED_BYTES // (runs[0].nbytes + _BYTES_PER_ENTRY)):
            self.runs.popitem(last=False)

    @contextlib.contextmanager
    def opened(self) -> Iterator[np.int32]:
        """The number by which compiled code finds this ledger."""
        number = next(_numbers)
        _open[number], token = self, _current.set(self)
        try:
            yield np.int32(number)
        finally:
            del _open[number]
            # Whatever else was raised came from runs that failed because of this.
            try:
                raise_errors()
            finally:
                _current.reset(token)


def raise_errors() -> None:
    """Raise what the simulator has raised in the current call, if anything."""
    if (ledger := _current.get()) and ledger.error:
        raise ledger.error from ledger.error.__cause__


def find(number: Array) -> Ledger:
    """The ledger with this number. Once a call is abandoned, its work gets one that is spent."""
    return _open.get(int(np.ravel(number)[0])) or Ledger(is_spent=True)


def grant(number: jax.Array, wanted: jax.Array, *inputs: Tree) -> jax.Array:
    """In compiled code: whether the runs that are `wanted` may be made.

    Their `inputs` make this follow the runs wherever those are batched, repeated or dropped.
    """

    def ask(number: Array, wanted: Numeric, *_: Any) -> np.ndarray:
        wanted = np.asarray(wanted)
        return np.full(wanted.shape[:-1], find(np.asarray(number)).grant(int(wanted.sum())))

    answer = jax.ShapeDtypeStruct((), bool)
    return jax.pure_callback(ask, answer, number, wanted, *inputs, vmap_method="broadcast_all")
