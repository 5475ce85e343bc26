"""Runs the benchmarks, and prints their tables. With no names it runs them all, for many hours."""

import argparse
import functools
import hashlib
import multiprocessing
import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import devices  # noqa: F401
import first_fit  # noqa: F401
import jax
import misfit  # noqa: F401
import mmd  # noqa: F401
import peers  # noqa: F401
import precision  # noqa: F401
import questions  # noqa: F401
import regions  # noqa: F401
import searches  # noqa: F401
import speed  # noqa: F401
from harness import TABLES, Run, processes, text

import rankest_jax

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"
QUICK_REPEATS = 2


def parsed():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Tables: {', '.join(TABLES)}")
    parser.add_argument("names", nargs="*", help="a table, or some of its cases: table:case,case")
    parser.add_argument("--repeats", type=int, help="in place of each table's own")
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count(), help="for the repeats")
    parser.add_argument("--store", type=Path, help="keeps each repeat, and skips those it has")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="only shows that each table runs")
    mode.add_argument("--write", action="store_true", help="puts the rows in docs/benchmarks.md")
    options = parser.parse_args()
    for name, _, cases in (request.partition(":") for request in options.names):
        known = TABLES[name].cases if name in TABLES else parser.error(f"{name} is no table")
        if cases and not set(cases.split(",")) <= set(known):
            parser.error(f"the cases of {name} are {', '.join(known)}")
    return options


def machine():
    device, versions = (
        jax.devices()[0],
        f"Python {platform.python_version()}, jax {jax.__version__}",
    )
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{os.process_cpu_count()} cores of {processor[1] if processor else platform.machine()}"
    return f"{cores if device.platform == 'cpu' else device.device_kind}; {versions}"


def line(cells):
    return f"| {' | '.join(map(text, cells))} |"


def measured(table, cases, run):
    """Prints each row as it comes. Cases that are not timed share the workers."""
    print(line(table.titles), line(["---"] * len(table.titles)), sep="\n")
    with ThreadPoolExecutor(1 if table.is_timed else len(cases)) as threads:
        for rows in threads.map(lambda case: list(map(line, table.rows(case, run))), cases):
            print(*rows, sep="\n", flush=True)
            yield from rows


def rewrite(name, rows, is_whole, repeats):
    """A row takes the place of those with its first cell. If others stay, so does their caption."""
    page, titles = PAGE.read_text(), TABLES[name].titles
    found = re.search(rf"<!-- {name} -->\n((?:\|.*\n)*)(?:\n(<sub>.*)\n)?", page)
    old, new = (by_first_cell(part) for part in (found[1].splitlines()[2:], rows))
    kept = new if is_whole else old | new
    lines = [line(titles), line(["---"] * len(titles)), *(*part for part in kept.values())]
    command = f"python benchmarks/run.py {name}" + (f" --repeats {repeats}" if repeats else "")
    caption = found[2] if len(kept) > len(new) else f"<sub>`{command}`: {machine()}</sub>"
    block = "\n".join([f"<!-- {name} -->", *lines, "", caption, ""])
    PAGE.write_text(page[: found.start()] + block + page[found.end() :])


def by_first_cell(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row.split("|")[1], []).append(row)
    return groups


def take_a_core(cores):
    """Workers that each spread over all cores would mostly wait for one another."""
    os.sched_setaffinity(0, [cores.get()])


def workers(count):
    cores, own = multiprocessing.get_context("spawn").Queue(), sorted(os.sched_getaffinity(0))
    for number in range(count):
        cores.put(own[number % len(own)])
    return processes(count, initializer=functools.partial(take_a_core, cores))


def claim(store):
    """Refuses a store whose repeats came from other code."""
    folders = Path(rankest_jax.__file__).parent, Path(__file__).parent
    files = [*sorted(folder.rglob("*.py")) for folder in folders]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    store.mkdir(parents=True, exist_ok=True)
    if (mark := store / "source").exists() and mark.read_text() != digest:
        raise SystemExit(f"The source has changed since {store} was filled. Empty it.")
    mark.write_text(digest)


def main():
    options = parsed()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if options.store:
        claim(options.store)
    print(machine())
    for name, _, chosen in (request.partition(":") for request in options.names or TABLES):
        table = TABLES[name]
        cases = chosen.split(",") if chosen else table.cases[: 1 if options.quick else None]
        print(f"\n## {name}\n")
        with workers(options.jobs) as pool:
            repeats = QUICK_REPEATS if options.quick else options.repeats or table.repeats
            run = Run(repeats, options.quick, pool, options.store)
            rows = list(measured(table, cases, run))
        if options.write and rows:
            rewrite(name, rows, not chosen, options.repeats)
        jax.clear_caches()


if __name__ == "__main__":
    main()
