"""The questions that follow a fit: `profile_pvalue` and `predict`, and the time of each verb."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from harness import key_of, seconds, table, times
from scipy import optimize, stats

import rankest_jax as rk

X = np.random.default_rng(0).normal(size=(30, 2))
WIDE = (-10, 10)
HYPOTHESES = "mean", "two_slopes", "no_variance", "gumbel", "one_lag"


def inputs_of(model, theta, number):
    key = key_of(number, seed=12)
    return key, model, np.float64(model.simulate(key, theta))


def plane(key, theta):
    return theta["a"] + X @ theta["b"] + theta["sigma"] * jax.random.normal(key, (30,))


def groups(key, theta):
    noise = jax.random.normal(key, (20, 6))
    return theta["tau"] * noise[:, :1] + theta["sigma"] * noise[:, 1:]


def half_power(freedom, rest):
    """The noncentrality at which an F test has a power of a half."""
    edge = stats.f.ppf(0.95, freedom, rest)
    return optimize.brentq(lambda shift: stats.ncf.sf(edge, freedom, rest, shift) - 0.5, 1, 50)


@functools.cache
def hypotheses():
    """The model, a θ under the hypothesis, its names, and their values at half the power."""
    centred = X - X.mean(0)
    both = np.ones(2) * (half_power(2, 27) / (centred.sum(1) ** 2).sum()) ** 0.5
    ratio = stats.f.ppf(0.95, 20, 80) / stats.f.median(20, 80)
    regression = rk.Model(plane, {"a": WIDE, "b": ([-10] * 2, 10), "sigma": (0.1, 10)})
    effects = rk.Model(groups, {"tau": (0, 5), "sigma": (0.1, 5)})
    return {
        "mean": (
            rk.models.normal(20),
            {"mu": 0, "sigma": 1},
            "mu",
            (half_power(1, 19) / 20) ** 0.5,
        ),
        "two_slopes": (regression, {"a": 1, "b": np.zeros(2), "sigma": 1}, "b", both),
        "no_variance": (effects, {"tau": 0, "sigma": 1}, "tau", ((ratio - 1) / 5) ** 0.5),
        "gumbel": (rk.models.gev(65), {"mu": 3.87, "sigma": 0.2, "xi": 0}, "xi", None),
        "one_lag": (rk.models.ma2(200), {"theta1": 0.6, "theta2": 0}, "theta2", None),
    }


def hypothesis_trial(name, number):
    """Whether the hypothesis is rejected where it holds, and at half the power."""
    model, theta, held, shifted = hypotheses()[name]

    def rejects(value):
        inputs = inputs_of(model, theta | {held: value}, number)
        return float(rk.profile_pvalue(*inputs, {held: theta[held]}) <= 0.05 + 1e-6)

    return rejects(theta[held]), 0 if shifted is None else rejects(shifted)


@table("Hypothesis", "Data sets", "Rejected", "p-value", "Power", cases=HYPOTHESES, repeats=200)
def tests(name, run):
    rejected, power = np.sum(run.repeat(hypothesis_trial, name), 0)
    pvalue = stats.binomtest(int(rejected), run.repeats, 0.05, alternative="greater").pvalue
    power = f"{power / run.repeats:.2f}" if power else ""
    yield f"`{name}`", run.repeats, f"{rejected / run.repeats:.3f}", f"{pvalue:.2f}", power


def _student(design, at, data):
    """The width of the textbook's interval, for a new row `at` that place of the design."""
    rest = len(data) - design.shape[1]
    spread = (
        np.linalg.lstsq(design, data)[1][0]
        / rest
        * (1 + at @ np.linalg.solve(design.T @ design, at))
    )
    return 2 * stats.t.ppf(0.975, rest) * spread**0.5


@functools.cache
def forecasts(n):
    """The model and its truth, the quantity and its true distribution for given data, and the
    textbook's width."""
    design, at = np.column_stack([np.ones(n), np.linspace(-1, 1, n)]), np.array([1, 1.2])

    def line(key, theta, design=design):
        return design @ theta["b"] + theta["sigma"] * jax.random.normal(key, design.shape[:-1])

    def series(key, theta):
        shocks = theta["sigma"] * jax.random.normal(key, (n,))
        return jax.lax.scan(lambda x, shock: (theta["phi"] * x + shock,) * 2, 0.0, shocks)[1]

    def onward(data):
        # As an array it is an input of the compiled code, and no constant in it.
        last = np.float32(data[-1:])
        return lambda k, t: t["phi"] * jnp.asarray(last)[0] + t["sigma"] * jax.random.normal(k)

    return {
        "normal": (
            *(rk.models.normal(n), {"mu": 1, "sigma": 2}),
            lambda _: lambda k, t: t["mu"] + t["sigma"] * jax.random.normal(k),
            lambda _: stats.norm(1, 2),
            lambda x: _student(design[:, :1], at[:1], x),
        ),
        "exponential": (
            *(rk.models.exponential(n), {"rate": 2}),
            lambda _: lambda k, t: jax.random.exponential(k) / t["rate"],
            lambda _: stats.expon(scale=0.5),
            lambda x: x.mean() * np.ptp(stats.f.ppf([0.025, 0.975], 2, 2 * n)),
        ),
        "regression": (
            rk.Model(line, {"b": ([-10] * 2, 10), "sigma": (0.05, 10)}),
            {"b": np.array([1, 2]), "sigma": 1},
            lambda _: lambda k, t: line(k, t, at),
            lambda _: stats.norm(3.4, 1),
            lambda x: _student(design, at, x),
        ),
        "series": (
            *(
                rk.Model(series, {"phi": (-0.95, 0.95), "sigma": (0.05, 10)}),
                {"phi": 0.5, "sigma": 1},
            ),
            onward,
            lambda x: stats.norm(0.5 * x[-1], 1),
            lambda x: _student(np.append(0, x[:-1])[:, None], x[-1:], x),
        ),
    }


def prediction_trial(case, number):
    """The chance that the interval holds the future, its width, and the textbook's."""
    name, length = case.split("/")
    model, theta, quantity, future, textbook = forecasts(int(length))[name]
    key, _, data = inputs_of(model, theta, number)
    result = rk.predict(key, model, data, quantity(data))
    ends = np.float64([result.low, result.high])
    return np.ptp(future(data).cdf(ends)), np.ptp(ends), textbook(data)


@table(
    *("Model, n", "Data sets", "Coverage", "Its error", "Width ratio"),
    cases=[
        f"{m}/{n}" for n in (10, 100) for m in ("normal", "exponential", "regression", "series")
    ],
    repeats=200,
)
def predictions(case, run):
    count = run.repeats if case.endswith("/10") else max(run.repeats // 4, 2)
    covered, own, usual = np.transpose(run.repeat(prediction_trial, case, count))
    cells = f"{covered.mean():.3f}", f"{stats.sem(covered):.3f}", f"{own.mean() / usual.mean():.2f}"
    yield case.replace("/", ", "), count, *cells


@table(
    *("Model", "`fit`, s", "`profile_pvalue`", "`predict`", "`diagnose`"),
    cases=HYPOTHESES,
    repeats=4,
    is_timed=True,
)
def verbs(name, run):
    model, theta, held, _ = hypotheses()[name]
    calls = [
        (rk.fit,),
        (rk.profile_pvalue, {held: theta[held]}),
        (rk.predict, model.simulate),
        (rk.diagnose, theta),
    ]
    jobs = [inputs_of(model, theta, number) for number in range(run.repeats)]
    spent = [[seconds(verb, *job, *more) for verb, *more in calls] for job in jobs]
    fit, *others = np.median(spent[1:], 0).tolist()
    yield f"`{name}`", fit, *(times(own / fit) for own in others)
