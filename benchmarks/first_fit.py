"""The first exact `fit` in a new process, against commit 2454537 in the same run; and imports.

This file is also the program that each of those processes runs, so it imports little.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from harness import key_of, seconds, table, timed, times

EARLIER = "2454537"
IMPORT = """
import time
begin = time.perf_counter()
import jax
middle = time.perf_counter()
{}
print(middle - begin, time.perf_counter() - middle)
"""


def measure(name, fits):
    """Seconds: the first fit, the median of later ones, and compiling the simulator alone."""
    begin = time.perf_counter()
    from rankest_jax import fit

    importing = time.perf_counter() - begin
    from tasks import TASKS

    building, model = timed(TASKS[name].make)
    theta, keys = TASKS[name].theta(model), [key_of(number, seed=0) for number in range(fits)]
    samples = [np.asarray(jax.jit(model.simulate)(key, theta)) for key in keys]
    jax.clear_caches()
    first, *later = (seconds(fit, k, model, x) for k, x in zip(keys, samples, strict=True))
    batch = jax.jit(jax.vmap(model.simulate, (0, None)))
    alone = seconds(lambda: batch.lower(jax.random.split(keys[0], 20), theta).compile())
    return importing + building + first, statistics.median(later), alone


def in_process(name, fits, **environment):
    command = [sys.executable, __file__, name, str(fits)]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


@table(
    *("Model", "First, s", "Compiling the simulator", "Earlier", "Gain"),
    *("Later, s", "Earlier", "Gain"),
    cases=["normal", "g_and_k", "ma2", "seasonal_12", "slopes_long", "herds", "change_point"],
    repeats=4,
    is_timed=True,
)
def first_fit(name, run):
    first, later, alone = in_process(name, run.repeats)
    with tempfile.TemporaryDirectory() as folder:
        # The earlier commit compiles for a minute, so a quick run takes the present one.
        command = ["git", "archive", "HEAD" if run.is_quick else EARLIER, "src"]
        archive = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        old_first, old_later, _ = in_process(name, run.repeats, PYTHONPATH=f"{folder}/src")
    yield (
        *(f"`{name}`", first, alone, old_first, times(old_first / first)),
        *(later, old_later, times(old_later / later)),
    )


@table("Statement", "JAX, s", "Added, s", "Ratio", repeats=9, is_timed=True)
def imports(_, run):
    for statement in ("import rankest_jax", "from rankest_jax import Model, fit"):
        command = [sys.executable, "-c", IMPORT.format(statement)]
        spent = [map(float, subprocess.check_output(command).split()) for _ in range(run.repeats)]
        before, added = map(statistics.median, zip(*spent, strict=True))
        yield f"`{statement}`", before, added, f"{added / before:.2f}×"


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
