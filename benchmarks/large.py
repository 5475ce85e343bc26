"""Large jobs, each in a process of its own: the seconds with compiling, and the peak memory."""

import resource

import _harness as harness
import jax
import numpy as np

import rankest_jax as rk

KEY, TRUTH = jax.random.key(0), {"mu": -4.0, "sigma": 3.0}


def normal(rows):
    model = rk.models.normal(rows)
    return KEY, model, model.simulate(KEY, TRUTH)


def verdict(result, errors):
    ratios = (result.high - result.low) / (2 * 1.96 * errors)
    return f"ok={result.ok}; {ratios.min():.2f} to {ratios.max():.2f}× the textbook widths"


def long_fit(rows):
    return verdict(rk.fit(*normal(rows), progress=False), 3 / np.sqrt([rows, 2 * rows]))


def long_mmd(rows):
    result = rk.estimate(*normal(rows), m=20, reference=rk.references.mmd(), progress=False)
    pvalue = rk.pvalue(*normal(rows), TRUTH, reference=rk.references.mmd())
    return f"ok={result.ok}; p = {pvalue:.2f} at the truth"


def fine_grid(length):
    grid = {"mu": np.linspace(-5, -3, length), "sigma": np.linspace(2.3, 3.7, length)}
    return f"{rk.region(*normal(500), grid=grid, progress=False).mask.sum()} points accepted"


def regression(size):
    design = np.random.default_rng(0).normal(size=(200, size - 1))

    def simulate(key, theta, design):
        return design @ theta["beta"] + theta["sigma"] * jax.random.normal(key, (200,))

    model = rk.Model(
        simulate, {"beta": (np.full(size - 1, -5), 5), "sigma": (0.1, 10)}, args=design
    )
    data = model.simulate(KEY, {"beta": np.linspace(-2, 2, size - 1), "sigma": 1.0})
    freedom = 201 - size
    variance = np.linalg.lstsq(design, data)[1] / freedom
    shares = np.append(np.diag(np.linalg.inv(design.T @ design)), 1 / (2 * freedom))
    return verdict(rk.fit(KEY, model, data, progress=False), np.sqrt(variance * shares))


def measured(job, size):
    seconds, outcome = harness.timed(job, size)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, outcome


JOBS = {
    "`fit`, n = {:,}": (long_fit, 10**4, 10**6),
    "`fit`, n = {:,}, a tenth of that": (long_fit, 10**3, 10**5),
    "`estimate` at m = 20 and `pvalue`, MMD, n = {:,}": (long_mmd, 10**4, 10**5),
    "`region`, n = 500, a grid of {0} × {0}": (fine_grid, 10, 100),
    "`fit`, a regression of 200 rows and {} parameters": (regression, 3, 20),
    "The same with {} parameters": (regression, 5, 50),
}

if __name__ == "__main__":
    quick = harness.start(__doc__)
    harness.header("Job", "Seconds", "Peak GB", "Outcome")
    for title, (job, *sizes) in JOBS.items():
        size = sizes[not quick]
        harness.row(title.format(size), *harness.in_new_process(measured, job, size))
