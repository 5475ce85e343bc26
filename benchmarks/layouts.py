"""How far the estimates of random slopes differ between layouts of one data set, and between keys.

Each figure is a root mean square over data sets and parameters, in standard errors.
"""

import itertools

import _harness as harness
import jax
import numpy as np
from _structured import LAYOUTS, STRUCTURED
from _tasks import keys

import rankest_jax as rk


def estimates(name, repeats):
    """(data sets, two keys, parameters). A key gives the same data in every layout."""
    task = STRUCTURED[f"slopes_{name}"]
    model = task.make()

    def twice(key):
        data = model.simulate(key, task.theta(model))
        return [rk.estimate(own, model, data).vector for own in jax.random.split(key)]

    return np.array([twice(key) for key in keys(repeats, seed=4)])


if __name__ == "__main__":
    names, repeats = harness.start_study(__doc__, LAYOUTS, repeats=40)
    found = {name: estimates(name, repeats) for name in names}
    errors = np.mean([values.std(0) for values in found.values()], (0, 1))
    harness.header("Layout", "With another key, and the layout", "Difference")
    for first, second in itertools.combinations_with_replacement(names, 2):
        gaps = (found[first] - found[second][:, ::-1]) / errors
        harness.row(first, second, f"{np.sqrt(np.mean(gaps**2)):.2f}")
