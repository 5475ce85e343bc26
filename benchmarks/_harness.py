"""Timing and printing that the benchmarks share."""

import argparse
import importlib.metadata
import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import jax


def start(description, *packages):
    """Parse the command line and print what the figures depend on. Gives whether to be quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="fewer and smaller cases")
    quick = parser.parse_args().quick
    describe_machine(*packages)
    return quick


def start_study(description, tasks, repeats):
    """Like `start`, for a study of named tasks. Gives the chosen tasks and the repeats of each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(tasks)}")
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--quick", action="store_true", help="two tasks, and 20 repeats")
    options = parser.parse_args()
    describe_machine()
    names = options.names or list(tasks)[: 2 if options.quick else None]
    return {name: tasks[name] for name in names}, 20 if options.quick else options.repeats


def describe_machine(*packages):
    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("jax", *packages)
    )
    print(f"Python {platform.python_version()}, {versions}")
    print(f"{jax.devices()[0].device_kind}, {platform.machine()}, {os.cpu_count()} cores\n")


def timed(function, *arguments):
    """The seconds that a call takes, and its result."""
    begin = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - begin, result


def seconds(call):
    return timed(call)[0]


def median_seconds(call, at_least=0.2):
    spent = []
    while sum(spent) < at_least:
        spent.append(seconds(call))
    return statistics.median(spent)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def race(calls, rounds=5, seconds_per_round=0.2):
    """The median milliseconds of each call. They take turns, so a slow spell hits them all."""
    times = {name: [] for name in calls}
    for call in calls.values():
        seconds(call)
    for _ in range(rounds):
        for name, call in calls.items():
            # Let the previous library's worker threads stop spinning.
            time.sleep(0.1)
            times[name].append(median_seconds(call, seconds_per_round))
    return {name: 1e3 * statistics.median(spent) for name, spent in times.items()}


def header(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def text(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 99.95 else f"{cell:#.3g}"


def listed(values, form=".2f"):
    return ", ".join(format(value, form) for value in values)


def row(*cells):
    print("|", " | ".join(map(text, cells)), "|", flush=True)
