"""`fit` with a NumPy simulator: against pyABC with the same function, and on two workers."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import _harness as harness
import numpy as np
from _numpy_models import COUNTED, MODELS, busy_normal
from _peers import abc
from _tasks import TASKS, keys

import rankest_jax as rk


def ours(key, model, data):
    result = rk.fit(key, model, data, progress=False)
    return np.asarray(result.high - result.low), result.simulations


def theirs(name, model, data):
    (_, low, high), simulations = abc(name, model, data)
    return high - low, simulations


def timed(function, *arguments):
    seconds, outcome = harness.timed(function, *arguments)
    return seconds, *outcome


def against_pyabc(name, repeats):
    task, (simulate, _) = TASKS[name], MODELS[name]
    model, rows = rk.Model.from_numpy(simulate, task.make().bounds), {"fit": [], "pyABC": []}
    for key in keys(repeats):
        data = np.float64(model.simulate(key, task.theta(model)))
        if not rows["fit"]:
            first = timed(ours, key, model, data)[0]
        rows["fit"].append(timed(ours, key, model, data))
        rows["pyABC"].append(timed(theirs, name, model, data))
    for method, found in rows.items():
        seconds, widths, counts = (np.mean(part, 0) for part in zip(*found, strict=True))
        widths = ", ".join(f"{width:#.2g}" for width in widths)
        harness.row(f"`{name}`", method, first if method == "fit" else "", seconds, counts, widths)


def workers():
    task, (key,) = TASKS["normal"], keys(1)
    normal = task.make()
    data = normal.simulate(key, task.theta(normal))
    for count in (1, 2):
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            model = rk.Model.from_numpy(busy_normal, normal.bounds, executor=pool)

            def estimate(model=model):
                return rk.estimate(key, model, data, progress=False)

            estimate()
            harness.row(count, harness.seconds(estimate))


if __name__ == "__main__":
    quick = harness.start(__doc__, "pyabc")
    harness.header("Model", "Method", "First call, s", "Later, s", "Simulations", "Widths")
    for name in COUNTED[: 1 if quick else None]:
        against_pyabc(name, repeats=1)
    print()
    harness.header("Workers", "Seconds for `estimate`")
    workers()
