"""Fits to grouped, spatial and seasonal data, against the likelihood.

First the real data sets: the largest gap between an estimate and the likelihood's, in standard
errors, and the widths over the profile likelihood's. Then simulated ones, as in `intervals.py`.
"""

import _harness as harness
import intervals
import jax
import numpy as np
from _likelihoods import maximum_likelihood, profile_widths
from _structured import REAL, STRUCTURED

import rankest_jax as rk


def on_real_data(name, task):
    model, data = task.make(), REAL[name]
    result = rk.fit(jax.random.key(0), model, data, progress=False)
    inputs = task.log_likelihood, data, np.float64(task.truth), model.box
    widths = np.array(profile_widths(*inputs))
    gap = abs(result.vector - maximum_likelihood(*inputs)) / (widths / (2 * 1.96))
    ratios = harness.listed((result.high - result.low) / widths)
    harness.row(f"`{name}`", f"{gap.max():.2f}", ratios, f"{result.simulations:,}", result.ok)


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, STRUCTURED, repeats=200)
    harness.header("Real data", "Gap", "Width ratio", "Runs", "`ok`")
    for name in filter(REAL.__contains__, tasks):
        on_real_data(name, tasks[name])
    print()
    intervals.table(tasks, repeats)
