"""`fit` against sbi, pyABC and estimagic: time, error, width and coverage on the same data sets.

A first call includes compiling for rankest_jax and training for sbi, but no imports. pyABC starts
anew for each data set, so it gets only the first few. `_peers.py` has the peers' settings.
"""

import _harness as harness
import _peers as peers
import estimagic  # noqa: F401
import jax
import numpy as np
import pyabc  # noqa: F401
import sbi.inference  # noqa: F401
from _tasks import TASKS, keys

import rankest_jax as rk


def methods(name, model):
    trained = []

    def ours(key, data):
        result = rk.fit(key, model, data)
        return result.vector, result.low, result.high

    def neural(key, data):
        if not trained:
            trained.append(peers.trained_npe(name, model))
        return trained[0](data)

    def moments(key, data):
        result = peers.simulated_moments(name, model, key, data)
        with peers.quiet():
            return result.params, *result.ci()

    return {
        "rankest_jax": ours,
        "sbi": neural,
        "pyABC": lambda key, data: peers.abc(name, model, data)[0],
        "estimagic": moments,
    }


def compare(name, repeats, abc_repeats):
    task, model = TASKS[name], TASKS[name].make()
    jobs = [(key, np.float64(model.simulate(key, task.theta(model)))) for key in keys(repeats)]
    jax.clear_caches()
    for method, analyse in methods(name, model).items():
        timed = [
            harness.timed(analyse, *job)
            for job in jobs[: abc_repeats if method == "pyABC" else None]
        ]
        seconds, results = zip(*timed, strict=True)
        estimates, low, high = np.array(results).transpose(1, 0, 2)
        figures = (
            np.sqrt(((estimates - task.truth) ** 2).mean(0)),
            np.nanmean(high - low, 0),
            ((low <= task.truth) & (task.truth <= high)).mean(0),
        )
        cells = (", ".join(f"{value:#.2g}".rstrip(".") for value in row) for row in figures)
        harness.row(f"`{name}`", method, len(timed), seconds[0], np.mean(seconds[1:]), *cells)


if __name__ == "__main__":
    quick = harness.start(__doc__, "sbi", "pyabc", "optimagic")
    harness.header(
        "Model", "Method", "Data sets", "First, s", "Later, s", "RMSE", "Width", "Coverage"
    )
    for name in ["normal"] if quick else ["normal", "g_and_k", "ma2"]:
        compare(name, repeats=5 if quick else 40, abc_repeats=2)
