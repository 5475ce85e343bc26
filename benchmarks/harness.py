"""What the benchmarks share: tables, repeats in parallel, and timing."""

import dataclasses
import functools
import itertools
import multiprocessing
import pickle
import re
import statistics
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax

# A worker takes so many repeats of a study at a time, since it must first compile for them.
CHUNK = 25
TABLES = {}


class Table(NamedTuple):
    rows: object
    """`rows(case, run)` yields the cells of each row."""
    titles: tuple
    cases: list
    """The cheapest comes first, as a quick run takes no other."""
    repeats: int
    is_timed: bool
    """Whether its cases need the machine to themselves."""


def table(*titles, cases=("all",), repeats=1, is_timed=False):
    """Lists a function as the table of that name."""

    def register(rows):
        TABLES[rows.__name__] = Table(rows, titles, list(cases), repeats, is_timed)
        return rows

    return register


@dataclasses.dataclass(frozen=True)
class Run:
    repeats: int
    is_quick: bool
    pool: Executor
    store: Path | None
    """Where each repeat is kept, so that a study can be stopped and taken up again."""

    def repeat(self, trial, case, count=None):
        """`trial(case, number)` for each repeat."""
        return self.repeat_each(trial, [case], count)[case]

    def repeat_each(self, trial, cases, count=None):
        """The same by case, with all of them begun at once."""
        chunks = list(itertools.batched(range(count or self.repeats), CHUNK, strict=False))
        begun = {
            case: self.pool.map(functools.partial(_trials, self.store, trial, case), chunks)
            for case in cases
        }
        return {case: [*chunk for chunk in found] for case, found in begun.items()}


def _trials(store, trial, case, numbers):
    def stored(number):
        path = store / re.sub(r"\W+", "-", f"{trial.__name__} {case} {number}")
        if not path.exists():
            path.write_bytes(pickle.dumps(trial(case, number)))
        return pickle.loads(path.read_bytes())

    return [stored(number) if store else trial(case, number) for number in numbers]


def key_of(number, seed):
    """The key of one repeat. It makes the data, and is then passed to the library."""
    return jax.random.fold_in(jax.random.key(seed), number)


def processes(count, **options):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), **options)


def in_new_process(function, *arguments):
    with processes(1) as pool:
        return pool.submit(function, *arguments).result()


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    begin = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    return time.perf_counter() - begin, result


def seconds(function, *arguments, **options):
    return timed(function, *arguments, **options)[0]


def median_seconds(call, at_least=0.2):
    spent = []
    while sum(spent) < at_least:
        spent.append(seconds(call))
    return statistics.median(spent)


def race(calls, rounds=3):
    """The median milliseconds of each call. They take turns, so a slow spell hits them all."""
    times = {name: [] for name in calls}
    for call in calls.values():
        seconds(call)
    for _ in range(rounds):
        for name, call in calls.items():
            # Let the previous library's worker threads stop spinning.
            time.sleep(0.1)
            times[name].append(median_seconds(call))
    return {name: 1e3 * statistics.median(spent) for name, spent in times.items()}


def text(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 99.95 else f"{cell:#.3g}"


def listed(values, form=".2f"):
    return ", ".join(format(value, form).rstrip(".") for value in values)


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:#.2g}×"
