"""The first exact `fit` in a new process, against commit 2454537 and pyABC in the same run.

No compilation cache is used. A first fit includes building the model and all imports but JAX's. An
edit multiplies the simulator's output by a new constant near 1. "Alone" is the time to compile the
edited simulator for a batch of keys, which is done with another constant.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

EARLIER, LATER_FITS = "2454537", 6


def measure(name, with_edit):
    """Seconds: the first fit, the median of later ones, one after an edit, and compiling alone."""
    own, begin = list(jax.random.split(jax.random.key(0), LATER_FITS + 1)), time.perf_counter()
    import rankest_jax as rk

    rk.fit  # noqa: B018
    importing = time.perf_counter() - begin
    from _harness import seconds, timed
    from _tasks import TASKS

    task = TASKS[name]
    building, model = timed(task.make)
    theta = task.theta(model)
    samples = [np.asarray(jax.jit(model.simulate)(key, theta)) for key in own]
    jax.clear_caches()
    first, *later = (timed(rk.fit, k, model, x)[0] for k, x in zip(own, samples, strict=True))
    found = [importing + building + first, np.median(later)]
    if not with_edit:
        return found

    def edited(factor):
        return lambda key, theta: factor * model.simulate(key, theta)

    def refit():
        changed = rk.Model(edited(1.001), model.bounds, constraint=model.constraint)
        return rk.fit(own[0], changed, samples[0])

    batch = jax.jit(jax.vmap(edited(1.002), (0, None)))
    keys = jax.random.split(own[0], 64)
    return [*found, seconds(refit), seconds(lambda: batch.lower(keys, theta).compile())]


def in_process(name, source=None):
    settings = {**os.environ, "PYTHONPATH": source} if source else None
    command = [sys.executable, __file__, "--measure", name, *["--edit"] * (not source)]
    return json.loads(subprocess.check_output(command, env=settings))


def compare(name, earlier):
    import _harness as harness
    from _peers import abc
    from _tasks import TASKS, keys

    model = TASKS[name].make()
    data = np.float64(model.simulate(keys(1)[0], TASKS[name].theta(model)))
    peer = harness.timed(abc, name, model, data)[0]
    first, later, edit, alone = in_process(name)
    old_first, old_later = in_process(name, earlier)
    ratios = old_first / first, peer / first, edit / alone, later / old_later
    cells = first, old_first, peer, edit, later, old_later, *(f"{ratio:.2g}×" for ratio in ratios)
    harness.row(f"`{name}`", *cells)


def main():
    import _harness as harness
    import pyabc  # noqa: F401
    from _numpy_models import COMPARED

    names = COMPARED[: 1 if harness.start(__doc__, "pyabc") else None]
    harness.header(
        *("Model", "First, s", "Earlier", "pyABC", "After an edit", "Later", "Earlier"),
        *("Earlier ÷ first", "pyABC ÷ first", "Edit ÷ alone", "Later ÷ earlier"),
    )
    with tempfile.TemporaryDirectory() as folder:
        root = Path(__file__).parent.parent
        archive = subprocess.check_output(["git", "archive", EARLIER, "src"], cwd=root)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name in names:
            compare(name, f"{folder}/src")


if __name__ == "__main__":
    if "--measure" in sys.argv:
        print(json.dumps(measure(sys.argv[2], "--edit" in sys.argv)))
    else:
        main()
