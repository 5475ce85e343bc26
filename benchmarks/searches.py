"""Whether the searches end where they should."""

import functools

import jax
import numpy as np
from harness import key_of, table
from precision import UNSTRUCTURED, covers, fitted
from tasks import TASKS, built

import rankest_jax as rk


def anywhere(model, number):
    """An allowed θ, uniform in the coordinates that the search uses."""
    points = np.random.default_rng(number).random((100, model.box.size), np.float32)
    thetas = (jax.device_get(model.from_unit(point)) for point in points)
    return next(theta for theta in thetas if model.allows(model.box.layout.flatten(theta)))


def mode_trial(name, number):
    """Whether a fit holds the estimate of a search from the truth, and whether it is `ok`.

    Approximate ends come from the same modes and are narrower, so they are tried first.
    """
    model, key = built(name)[0], key_of(number, seed=1)
    inputs = key, model, model.simulate(key, truth := anywhere(model, number))
    local = jax.device_get(rk.estimate(*inputs, init=truth, progress=False))
    for exact in (False, True):
        outcome = fitted(*inputs, local.vector, exact=exact)
        if is_right := not local.ok or (covers(outcome.rows, local.vector).all() and outcome.ok):
            break
    return is_right, outcome.ok


@table("Models", "Right mode", "Wrong, yet `ok`", "Wrong, and not `ok`", repeats=25)
def modes(_, run):
    names = UNSTRUCTURED[: 1 if run.is_quick else None]
    found = {name: np.array(trials) for name, trials in run.repeat_each(mode_trial, names).items()}

    def wrong(ok):
        counts = {name: (~own[:, 0] & (own[:, 1] == ok)).sum() for name, own in found.items()}
        return ", ".join(f"{count} of `{name}`" for name, count in counts.items() if count) or 0

    right = sum(own[:, 0].sum() for own in found.values())
    yield len(names), f"{right} of {len(names) * run.repeats}", wrong(True), wrong(False)


_OPTIMIZERS = "kiefer_wolfowitz", "spsa", "gradient"


@functools.cache
def _optimizer(name):
    return getattr(rk.optimizers, name)()


def optimizer_trial(case, number):
    """Whether the rank is no worse than the truth's: from the box alone, and from a random θ."""
    name, optimizer = case.split("/")
    (model, simulate), key = built(name), key_of(number, seed=0)
    options = {"m": 10 * model.box.size, "reference": rk.references.mmd(rk.kernels.rbf(1.0))}
    inputs = key, model, simulate(key)
    at_truth = rk.rank(*inputs, TASKS[name].theta(model), **options)
    return [
        bool(
            rk.estimate(*inputs, optimizer=_optimizer(optimizer), init=init, **options).rank
            <= at_truth
        )
        for init in (None, anywhere(model, number))
    ]


@table(
    *("Example and optimiser", "From the box alone", "From a random `init`"),
    cases=[f"{name}/{method}" for name in ("exponential", "normal") for method in _OPTIMIZERS],
    repeats=100,
)
def optimizers(case, run):
    counts = np.sum(run.repeat(optimizer_trial, case), 0)
    yield f"`{case.replace('/', '`, `')}`", *(f"{count} of {run.repeats}" for count in counts)
