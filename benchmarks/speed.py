"""Time and memory: through each interface, as data grows, and with simulators in Python."""

import functools
import re
import time
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from harness import (
    in_new_process,
    key_of,
    median_seconds,
    processes,
    race,
    seconds,
    table,
    text,
    timed,
    times,
)
from precision import against_likelihood
from tasks import TASKS, built
from tasks.in_numpy import IN_NUMPY, busy_normal
from tasks.regression import regression_task
from tasks.structured import lattice_task, seasonal_task, slopes_task

import rankest_jax as rk

TRUTH, BATCH, ROWS = {"mu": -4.0, "sigma": 3.0}, 4, (50, 1000, 10_000)
GRID = {"mu": np.linspace(-5, -3, 4), "sigma": np.linspace(2.5, 3.5, 4)}
# Functions of (key, model, data).
CALLS = {
    "mmd2": lambda key, model, x: rk.mmd2(x, x[::2], kernel=rk.kernels.rbf(1.0)),
    "smoothed_rank": lambda *inputs: rk.smoothed_rank(*inputs, TRUTH),
    "estimate": lambda *inputs: rk.estimate(*inputs, progress=False),
    "sample": lambda key, model, x: rk.sample(key, model, TRUTH),
    "rank": lambda *inputs: rk.rank(*inputs, TRUTH),
    "region": lambda *inputs: rk.region(*inputs, grid=GRID, progress=False),
    "coverage": lambda key, model, x: rk.coverage(key, model, TRUTH, repeats=16, progress=False),
    "fit": lambda *inputs: rk.fit(*inputs, progress=False),
    "profile_pvalue": lambda *inputs: rk.profile_pvalue(*inputs, {"mu": -4.0}),
    "predict": lambda key, model, x: rk.predict(key, model, x, upper_quantile),
    "diagnose": lambda *inputs: rk.diagnose(*inputs, TRUTH),
}
# For those with a derivative in the data, the number to differentiate.
SCALARS = {"mmd2": jnp.sum, "smoothed_rank": jnp.sum, "estimate": lambda result: result.vector[0]}


def upper_quantile(_, theta):
    return theta["mu"] + 2 * theta["sigma"]


def normal_job(rows, count=BATCH):
    """The model, some keys, and a data set for each."""
    model, keys = rk.models.normal(rows), jax.random.split(jax.random.key(0), count)
    return model, keys, jax.vmap(model.simulate, (0, None))(keys, TRUTH)


def first_and_later(peak_bytes, function, *arguments):
    jax.clear_caches()
    first, later = seconds(function, *arguments), median_seconds(lambda: function(*arguments))
    return f"{first:.1f} s; {text(1e3 * later)} ms; {peak_bytes(function, *arguments) / 1e6:.0f} MB"


def held_by_numpy(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def held_by_xla(function, *arguments):
    memory = function.lower(*arguments).compile().memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes


@table(
    *("Call, n", "Simulator in JAX", "In NumPy"),
    cases=[f"{name}/{rows}" for name in CALLS for rows in ROWS],
    is_timed=True,
)
def calls(case, run):
    name, rows = case.split("/")
    model, keys, batch = normal_job(int(rows))
    in_numpy = rk.Model.from_numpy(
        lambda rng, theta: rng.normal(theta["mu"], theta["sigma"], int(rows)), model.bounds
    )
    measure = functools.partial(first_and_later, held_by_numpy, CALLS[name], keys[0])
    cells = measure(model, batch[0]), "" if name == "mmd2" else measure(in_numpy, batch[0])
    yield f"`{name}`, {int(rows):,}", *cells


# Compiling takes most of the time and hardly depends on n, so only a few calls get every size.
_TRACED_ROWS = dict.fromkeys(CALLS, ROWS[1:2]) | dict.fromkeys(["mmd2", "sample", "rank"], ROWS)


@table(
    *("Call, n", "`jit`", "`jit(vmap)`", "`jit(grad)`"),
    cases=[f"{name}/{rows}" for name, sizes in _TRACED_ROWS.items() for rows in sizes],
    is_timed=True,
)
def traced(case, run):
    name, rows = case.split("/")
    normal, keys, batch = normal_job(int(rows))
    model = rk.Model(normal.simulate, normal.bounds, rows="iid")

    def call(key, data):
        return CALLS[name](key, model, data)

    slope = jax.grad(lambda *inputs: SCALARS[name](call(*inputs)), 1)

    def measure(function, *arguments):
        return first_and_later(held_by_xla, jax.jit(function), *arguments)

    yield (
        f"`{name}`, {int(rows):,}",
        measure(call, keys[0], batch[0]),
        measure(jax.vmap(call), keys, batch),
        measure(slope, keys[0], batch[0]) if name in SCALARS else "",
    )


@table(
    *("Model", "Drawing, ms", "Rank, ms", "Over drawing", "10× the rows", "10× m"),
    cases=["normal", "g_and_k", "ma2"],
    repeats=3,
    is_timed=True,
)
def one_rank(name, run):
    task, key = TASKS[name], jax.random.key(0)
    model, reference = task.make(1000), rk.references.simulated_score(n_extra=200)
    theta, draw = task.theta(model), jax.jit(jax.vmap(model.simulate, (0, None)))

    def rank_of(model, **options):
        data = model.simulate(key, theta)
        return lambda: rk.rank(key, model, data, theta, reference=reference, **options)

    keys = jax.random.split(key, 400)
    calls = [lambda: draw(keys, theta), rank_of(model), rank_of(task.make(10_000))]
    calls = dict(enumerate([*calls, rank_of(model, m=2000)]))
    drawing, rank, *larger = race(calls, run.repeats).values()
    yield f"`{name}`", drawing, rank, times(rank / drawing), *(times(own / rank) for own in larger)


@table(
    *("Verb", "Data sets", "Loop, s", "Compiling", "`jit(vmap)`, s", "Gain"),
    cases=["rank", "estimate"],
    repeats=1000,
    is_timed=True,
)
def batches(verb, run):
    model, keys, batch = normal_job(ROWS[0], run.repeats)

    def call(key, data):
        return CALLS[verb](key, model, data)

    jobs = list(zip(keys, batch, strict=True))
    call(*jobs[0])
    compiling, compiled = timed(lambda: jax.jit(jax.vmap(call)).lower(keys, batch).compile())
    loop, whole = sum(seconds(call, *job) for job in jobs), seconds(compiled, keys, batch)
    yield f"`{verb}`", run.repeats, loop, compiling, whole, times(loop / whole)


def peak_gigabytes():
    """Of this process alone. `getrusage` would count the parent's peak too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


SIZED = {
    "seasonal": lambda cells: seasonal_task(12, cells),
    "slopes": lambda cells: slopes_task(np.arange(cells)),
    "lattice": lambda cells: lattice_task(*[round(cells**0.5)] * 2),
    "flat_lattice": lattice_task,
    "normal": lambda cells: TASKS["normal"]._replace(make=lambda: rk.models.normal(cells)),
}


def sized_fit(name, cells):
    task = SIZED[name](cells)
    model = task.make()
    data = np.asarray(model.simulate(jax.random.key(1), task.theta(model)))
    return against_likelihood(task, data), peak_gigabytes()


@table(
    *("Task, cells", "Gap", "Width ratio", "Runs", "`ok`", "Seconds", "Peak GB"),
    cases=[
        *("seasonal/240", "seasonal/2400", "slopes/180", "slopes/1800"),
        *("lattice/1024", "lattice/10000", "flat_lattice/1024", "flat_lattice/10000"),
        *("normal/10000", "normal/100000", "normal/1000000"),
    ],
    is_timed=True,
)
def sizes(case, run):
    name, cells = case.split("/")
    found, peak = in_new_process(sized_fit, name, int(cells))
    yield f"`{name}`, {int(cells):,}", *found, peak


def long_mmd(rows):
    key, model, reference = jax.random.key(0), rk.models.normal(rows), rk.references.mmd()
    inputs = key, model, model.simulate(key, TRUTH)
    result = rk.estimate(*inputs, m=20, reference=reference, progress=False)
    return f"ok={result.ok}; p = {rk.pvalue(*inputs, TRUTH, reference=reference):.2f} at the truth"


def fine_grid(length):
    key, model = jax.random.key(0), rk.models.normal(500)
    grid = {"mu": np.linspace(-5, -3, length), "sigma": np.linspace(2.3, 3.7, length)}
    region = rk.region(key, model, model.simulate(key, TRUTH), grid=grid, progress=False)
    return f"{region.mask.sum()} points accepted"


def regression(size):
    key, task = jax.random.key(0), regression_task(size, 200)
    model = task.make()
    result = rk.fit(key, model, model.simulate(key, task.theta(model)), progress=False)
    return f"ok={result.ok}; {result.simulations:,} runs"


LARGE = {job.__name__: job for job in (long_mmd, fine_grid, regression)}


def measured(job, size):
    spent, outcome = timed(LARGE[job], size)
    return spent, peak_gigabytes(), outcome


@table(
    *("Job, size", "Seconds", "Peak GB", "Outcome"),
    cases=["regression/20", "regression/50", "fine_grid/100", "long_mmd/20000"],
    is_timed=True,
)
def large(case, run):
    job, size = ("regression", 3) if run.is_quick else case.split("/")
    yield f"`{job}`, {int(size):,}", *in_new_process(measured, job, int(size))


class Batched:
    """A simulator of one run as one of a batch. It adds up the seconds that it takes."""

    def __init__(self, simulate):
        self.simulate, self.seconds = simulate, 0

    def __call__(self, rng, theta):
        begin, self.rng = time.perf_counter(), rng
        self.size = len(next(iter(theta.values())))
        runs = self.simulate(self, {name: value[:, None] for name, value in theta.items()})
        self.seconds += time.perf_counter() - begin
        return runs

    def standard_normal(self, length):
        return self.rng.standard_normal((self.size, length))


@table(
    *("Model", "In JAX, s", "One run a call", "Vectorised", "Its own runs"),
    cases=["normal", "g_and_k"],
    repeats=6,
    is_timed=True,
)
def in_python(name, run):
    (in_jax, simulate), single = built(name), IN_NUMPY[name][0]
    batched, found = Batched(single), []
    models = [in_jax, rk.Model.from_numpy(single, in_jax.bounds)]
    models.append(rk.Model.from_numpy(batched, in_jax.bounds, vectorized=True))
    for key in (key_of(number, seed=0) for number in range(run.repeats)):
        data, batched.seconds = simulate(key), 0
        spent = [seconds(rk.fit, key, model, data, progress=False) for model in models]
        found.append([*spent, batched.seconds])
    yield f"`{name}`", *np.median(found[1:], 0)


@table("Workers", "Seconds", cases=["1", "2"], is_timed=True)
def workers(count, run):
    key, (normal, simulate) = jax.random.key(0), built("normal")
    with processes(int(count)) as pool:
        inputs = key, rk.Model.from_numpy(busy_normal, normal.bounds, executor=pool), simulate(key)
        rk.estimate(*inputs, progress=False)
        yield count, seconds(rk.estimate, *inputs, progress=False)
