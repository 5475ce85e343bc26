"""Each kind of output and parameter, on a model whose likelihood is known.

The columns are as in `structured.py`. `hawkes` is fitted to the real times of the coal-mining
disasters too, and its truth is the maximum of the likelihood on those.
"""

import collections
from typing import NamedTuple

import _harness as harness
import intervals
import jax
import jax.numpy as jnp
import numpy as np
from _likelihoods import profile_likelihood
from _structured import COAL
from _tasks import keys
from scipy import special, stats

import rankest_jax as rk

M, SPAN = 20, 112
Box = collections.namedtuple("Box", ["low", "high"])
CENTRES, ANGLES = np.array([-2.0, 0, 3]), np.arange(60) * 0.7
GAPS = np.random.default_rng(0).random(200) < 0.25


class Kind(NamedTuple):
    model: rk.Model
    truth: list
    """Each entry of θ."""
    profile: object
    """`profile(data, truth, with_ends)` gives the rows of `profile_likelihood`."""
    gaps: object = 0


def smooth(log_likelihood, low, high):
    def profile(data, truth, with_ends):
        def at(theta, _):
            return log_likelihood(theta, data)

        return profile_likelihood(at, 0, truth, Box(np.array(low), np.array(high)), with_ends)

    return profile


def experiments(key, theta):
    first, second = jax.random.split(key)
    lives = jnp.exp(theta["mu"] + theta["shift"]) * jax.random.exponential(second, (12,))
    return {
        "scores": theta["mu"] + theta["sigma"] * jax.random.normal(first, (30,)),
        "lives": lives,
    }


def _experiments(theta, x):
    scores = -((x["scores"] - theta[0]) ** 2).sum() / 2 / theta[1] ** 2 - 30 * np.log(theta[1])
    return scores - 12 * (theta[0] + theta[2]) - x["lives"].sum() / np.exp(theta[0] + theta[2])


def claims(key, theta):
    """A Poisson number of normal values."""
    waits, values = jax.random.split(key)
    count = (jax.random.exponential(waits, (200,)).cumsum() < theta["rate"]).sum()
    return rk.Ragged(theta["mu"] + theta["sigma"] * jax.random.normal(values, (200,)), count)


def _claims(theta, x):
    x = np.asarray(x)
    values = -((x - theta[1]) ** 2).sum() / 2 / theta[2] ** 2
    return len(x) * np.log(theta[0] / theta[2]) - theta[0] + values


def hawkes(key, theta):
    """Each wait is the lesser of the background's and the excitation's (Dassios and Zhao)."""
    mu, n, b = theta["mu"], theta["n"], theta["b"]

    def step(excess, draws):
        left = 1 - b * draws[1] / (excess + 1e-12)
        excited = jnp.where(left > 0, -jnp.log(jnp.maximum(left, 1e-30)) / b, jnp.inf)
        wait = jnp.minimum(draws[0] / mu, excited)
        return excess * jnp.exp(-b * wait) + n * b, wait

    times = jax.lax.scan(step, 0.0, jax.random.exponential(key, (600, 2)))[1].cumsum()
    return rk.Ragged(times, (times < SPAN).sum() + (times[-1] < SPAN))


def _hawkes(theta, x):
    (mu, n, b), x = theta, np.asarray(x, float)
    earlier = np.exp(np.logaddexp.accumulate(b * x)[:-1] - b * x[1:])
    rates = mu + n * b * np.append(0, earlier)
    return np.log(rates).sum() - mu * SPAN + n * np.expm1(-b * (SPAN - x)).sum()


def autoregression(key, theta):
    def step(x, shock):
        return (theta["phi"] * x + jnp.sqrt(1 - theta["phi"] ** 2) * shock,) * 2

    noise = jax.random.normal(key, (201,))
    return theta["mu"] + theta["sigma"] * jax.lax.scan(step, noise[0], noise[1:])[1]


def _autoregression(theta, x):
    z, carry = (x[~GAPS] - theta[0]) / theta[2], theta[1] ** np.diff(np.flatnonzero(~GAPS))
    steps = (z[1:] - carry * z[:-1]) ** 2 / (1 - carry**2) + np.log(1 - carry**2)
    return -(z[0] ** 2 + steps.sum()) / 2 - len(z) * np.log(theta[2])


def erlang(key, theta):
    """Waits through a whole number of stages."""
    stages = jax.random.exponential(key, (60, 20)) * (jnp.arange(20) < theta["stages"])
    return theta["mean"] * stages.sum(1) / theta["stages"]


def _erlang(x, truth, with_ends):
    k, means = np.arange(1, 21)[:, None], x.mean() * np.linspace(0.6, 1.4, 801)
    heights = 60 * (k * np.log(k / means) - special.gammaln(k)) + k * (
        np.log(x).sum() - x.sum() / means
    )
    rows, columns = np.nonzero(2 * (heights.max() - heights) < 3.841)
    stages = [heights.max(1).argmax() + 1, rows.min() + 0.5, rows.max() + 1.5]
    return np.column_stack([stages, [x.mean(), means[columns.min()], means[columns.max()]]])


def mixture(key, theta):
    choice, noise = jax.random.split(key)
    which = (jax.random.uniform(choice, (200, 1)) > theta["w"].cumsum()[:2]).sum(1)
    return jnp.asarray(CENTRES)[which] + jax.random.normal(noise, (200,))


def _mixture(x, truth, with_ends):
    densities = stats.norm.pdf(x[:, None] - CENTRES)

    def of_first_two(order):
        def at(w, _):
            return np.log(np.maximum(densities[:, order] @ [*w, 1 - sum(w)], 1e-300)).sum()

        return smooth(at, [0, 0], [1, 1])(x, truth[order[:2]], with_ends)

    return np.hstack([of_first_two([0, 1, 2]), of_first_two([2, 0, 1])[:, :1]])


def phase(key, theta):
    return theta["A"] * jnp.sin(ANGLES + theta["phase"]) + jax.random.normal(key, (60,))


KINDS = {
    "experiments": Kind(
        rk.Model(experiments, {"mu": (-5, 5), "sigma": (0.1, 5), "shift": (-4, 4)}),
        [1, 1.5, 0.5],
        smooth(_experiments, [-5, 0.1, -4], [5, 5, 4]),
    ),
    "claims": Kind(
        rk.Model(claims, {"rate": (1, 150), "mu": (-10, 10), "sigma": (0.1, 10)}),
        [60, 3, 2],
        smooth(_claims, [1, -10, 0.1], [150, 10, 10]),
    ),
    "hawkes": Kind(
        rk.Model(hawkes, {"mu": (0.02, 3), "n": (0, 0.98), "b": (0.02, 10)}),
        [0.435, 0.75, 0.376],
        smooth(_hawkes, [0.02, 0, 0.02], [3, 0.98, 10]),
    ),
    "gaps": Kind(
        rk.Model(autoregression, {"mu": (0, 50), "phi": (-0.95, 0.95), "sigma": (0.1, 10)}),
        [20, 0.6, 2],
        smooth(_autoregression, [0, -0.95, 0.1], [50, 0.95, 10]),
        np.where(GAPS, np.nan, 0),
    ),
    "fixed": Kind(
        rk.models.normal(50).fix(sigma=3.0),
        [-4],
        smooth(lambda theta, x: -((x - theta[0]) ** 2).sum() / 18, [-10], [10]),
    ),
    "integer": Kind(
        rk.Model(erlang, {"stages": rk.Integer(1, 20), "mean": (0.5, 20)}), [5, 4], _erlang
    ),
    "simplex": Kind(rk.Model(mixture, {"w": rk.Simplex(3)}), [0.2, 0.5, 0.3], _mixture),
    "circle": Kind(
        rk.Model(phase, {"A": (0, 5), "phase": rk.Circle(0, 2 * np.pi)}),
        [1, 6.2],
        smooth(lambda t, x: -((x - t[0] * np.sin(ANGLES + t[1])) ** 2).sum() / 2, [0, 3], [5, 9]),
    ),
}
Row = collections.namedtuple("Row", ["vector", "low", "high", "ok", "simulations"])


def comparable(kind, result):
    """With an angle on the truth's side of the seam, and an integer's interval as wide as it has
    values."""
    entries = kind.model.box.coding.entries
    periods, halves = np.transpose([(entry.period, entry.is_integer / 2) for entry in entries])
    turns = periods * np.round((kind.truth - result.vector) / (periods + (periods == 0)))
    ends = result.low + turns - halves, result.high + turns + halves
    return Row(result.vector + turns, *ends, result.ok, result.simulations)


def trials(kind, numbers):
    """For each of those data sets: the fit, the rank at the truth, and the yardstick."""
    model, truth, own = kind.model, np.float64(kind.truth), keys(1000, seed=9)
    theta, simulate = model.box.layout.unflatten(truth), jax.jit(model.simulate)
    for number in numbers:
        data = jax.device_get(simulate(own[number], theta))
        data = data + kind.gaps if np.ndim(kind.gaps) else data
        inputs, options = (own[number], model, data), {"missing": "drop"}
        result = jax.device_get(rk.fit(*inputs, progress=False, **options))
        data = jax.tree.map(lambda x: np.float64(x) if x.ndim else x, data)
        yardstick = kind.profile(data, truth, number < intervals.PROFILED)
        yield comparable(kind, result), int(rk.rank(*inputs, theta, m=M, **options)), yardstick


def report(name, kind, found):
    results, ranks, yardsticks = zip(*found, strict=True)
    likeliest, low, high = np.swapaxes(yardsticks, 0, 1)
    cells = intervals.figures(kind, [likeliest - kind.truth, high - low], results)
    uniform = stats.chisquare(np.bincount(ranks, minlength=M + 1)[1:]).pvalue
    failed, runs = sum(not r.ok for r in results), np.median([r.simulations for r in results])
    harness.row(
        f"`{name}`", len(results), *cells, failed, f"{uniform:.2f}", f"{round(runs, -2):,.0f}"
    )


def on_real_times():
    kind, times = KINDS["hawkes"], COAL - 1851
    result = rk.fit(jax.random.key(0), kind.model, times, progress=False)
    best, low, high = kind.profile(times, np.float64(kind.truth), True)
    gaps, widths = abs(result.vector - best) / (high - low) * 2 * 1.96, result.high - result.low
    harness.header("Real data", "Gaps", "Width ratio", "Runs", "`ok`")
    cells = map(harness.listed, (gaps, widths / (high - low)))
    harness.row("`hawkes`", *cells, f"{result.simulations:,}", result.ok)
    print()


def header():
    harness.header(
        "Kind",
        "Fits",
        "RMSE ratio",
        "Coverage",
        "p-value",
        "Width ratio",
        "Not `ok`",
        "Uniform",
        "Runs",
    )


if __name__ == "__main__":
    kinds, repeats = harness.start_study(__doc__, KINDS, repeats=200)
    if "hawkes" in kinds:
        on_real_times()
    header()
    for name, kind in kinds.items():
        report(name, kind, list(trials(kind, range(repeats))))
