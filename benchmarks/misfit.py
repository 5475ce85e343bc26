"""Models that are wrong, slightly or plainly, and runs that fail."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from harness import key_of, listed, table
from scipy import signal
from tasks import TASKS, built

import rankest_jax as rk
from rankest_jax.features.spreads import Spreads


def line_at(x):
    return rk.Model(
        lambda key, t: t["a"] + t["b"] * x + t["sigma"] * jax.random.normal(key, x.shape),
        {"a": (-10, 10), "b": (-10, 10), "sigma": (0.01, 10)},
    )


def around(x, curve, spread=0.1):
    """A line as the model, for data that lies around that curve."""
    return lambda: line_at(x), lambda rng: curve + spread * rng.normal(size=len(x))


def ready(name, length, draw):
    return lambda: getattr(rk.models, name)(length), draw


def filtered(rng, length, moving=(1,), carried=(1,)):
    return signal.lfilter(moving, carried, rng.normal(size=length + 100))[100:]


_X = np.random.default_rng(0).normal(size=200)
# The model and its data; the parameter, and a θ that holds its true value.
SLIGHT = {
    "doubled_variance": (
        *ready("poisson", 200, lambda rng: rng.poisson(rng.gamma(4, size=200))),
        *("rate", {"rate": 4.0}),
    ),
    "t6_noise": (
        *ready("normal", 200, lambda rng: rng.standard_t(6, 200) / 1.5**0.5),
        *("sigma", {"mu": 0.0, "sigma": 1.0}),
    ),
    "uneven_noise": (*around(_X, _X, abs(_X) / _X.std()), "b", {"a": 0.0, "b": 1.0, "sigma": 1.0}),
}

_X50 = np.linspace(-1, 1, 50)
# The model and its data. The first two are right.
PLAIN = {
    "uniform": (
        lambda: rk.Model(
            lambda key, t: t["top"] * jax.random.uniform(key, (50,)), {"top": (0.1, 10)}
        ),
        lambda rng: 2 * rng.random(50),
    ),
    "line": around(_X50, 1 + 2 * _X50),
    "two_modes": ready("normal", 50, lambda rng: rng.normal(rng.choice([-5, 5], 50))),
    "parabola": around(_X50, 3 * _X50**2),
    "step": around(_X50, 3 * (_X50 > 0)),
    "wave": around(_X50, 2 * np.sin(6 * _X50)),
    "funnel": around(_X50, _X50, np.exp(1.5 * _X50)),
    "autoregression": ready("ma2", 500, lambda rng: filtered(rng, 500, carried=(1, -0.9))),
    "season": ready(
        "ma2", 200, lambda rng: filtered(rng, 200, (1, 0.6, 0.2)) + np.sin(0.52 * np.arange(200))
    ),
}

_X150 = np.linspace(-1, 1, 150)
# By what the first row of a diagnosis should name.
PLANTED = {
    "heavy_tails": ready("normal", 150, lambda rng: rng.standard_t(3, 150)),
    "skew": ready("normal", 150, lambda rng: rng.gamma(2, size=150)),
    "excess_zeros": ready("poisson", 150, lambda rng: rng.poisson(4 * (rng.random(150) > 0.15))),
    "curvature": around(_X150, _X150 + 2 * _X150**2, 1),
    "uneven_noise": around(_X150, _X150, np.exp(_X150)),
    "autocorrelation": (
        lambda: line_at(_X150),
        lambda rng: _X150 + filtered(rng, 150, carried=(1, -0.5)),
    ),
    "cycle": around(_X150, _X150 + np.sin(np.arange(150) * np.pi / 6), 1),
    "outlier": ready("normal", 150, lambda rng: rng.normal(8 * (rng.permutation(150) == 0))),
    "none": around(_X150, _X150, 1),
}
_once = functools.lru_cache(maxsize=2)(lambda make: make())


def inputs_of(case, number):
    make, draw, *_ = case
    return key_of(number, seed=5), _once(make), draw(np.random.default_rng(number))


def robust_trial(name, number):
    """Whether exact and approximate ends cover; and for a fifth, widths under the right model."""
    (key, model, data), (parameter, truth) = inputs_of(SLIGHT[name], number), SLIGHT[name][2:]

    def ends(data, **options):
        return np.float64(rk.fit(key, model, data, **options).intervals[parameter])

    covered = [
        low <= truth[parameter] <= high for low, high in (ends(data), ends(data, exact=False))
    ]
    if number % 5:
        return *covered, np.nan, np.nan
    width = np.ptp(ends(right := model.simulate(key, truth)))
    with mock.patch.object(Spreads, "of", lambda rows: None):
        return *covered, width, np.ptp(ends(right))


@table("Fault", "Fits", "Coverage", "Approximate", "Cost in width", cases=SLIGHT, repeats=200)
def robustness(name, run):
    exact, approximate, width, plain = np.nanmean(run.repeat(robust_trial, name), 0)
    yield f"`{name}`", run.repeats, f"{exact:.3f}", f"{approximate:.3f}", f"{width / plain:.3f}"


def verdict_trial(name, number):
    return bool(rk.estimate(*inputs_of(PLAIN[name], number)).rejected)


@table("Case", "Rejected", cases=PLAIN, repeats=100)
def verdicts(name, run):
    yield f"`{name}`", f"{sum(run.repeat(verdict_trial, name))} of {run.repeats}"


def diagnosis_trial(name, number):
    inputs = inputs_of(PLANTED[name], number)
    result = rk.diagnose(*inputs, rk.estimate(*inputs).theta)
    return result.names[0].startswith(name.replace("_", " ")), bool(result.pvalues[0] < 0.05)


@table("Planted", "Data sets", "Named first", "Least p-value below 0.05", cases=PLANTED, repeats=40)
def diagnoses(name, run):
    found = run.repeat(diagnosis_trial, name, run.repeats * (5 if name == "none" else 1))
    named, rejected = np.mean(found, 0)
    yield f"`{name}`", len(found), "" if name == "none" else f"{named:.2f}", f"{rejected:.3f}"


def failure_trial(case, _):
    (percent, repeats), normal = case, built("normal")[0]

    def simulate(key, theta):
        run_key, failure_key = jax.random.split(key)
        has_failed = jax.random.bernoulli(failure_key, int(percent) / 100)
        return jnp.where(has_failed, jnp.nan, normal.simulate(run_key, theta))

    model, truth = rk.Model(simulate, normal.bounds), TASKS["normal"].theta(normal)
    study = rk.coverage(
        jax.random.key(0), model, truth, repeats=repeats, intervals=True, progress=False
    )
    parts = study.figures.coverage, study.figures.width, study.errors.width
    return f"{study.rate:.3f}", *(listed(part.values(), ".3f") for part in parts)


@table(
    *("Failing", "Joint coverage", "Coverage", "Mean width", "Its error"),
    cases=["0", "30"],
    repeats=200,
)
def failures(percent, run):
    yield f"{percent}%", *run.repeat(failure_trial, (percent, run.repeats), 1)[0]
