"""The questions that follow a fit: `profile_pvalue`, `predict` and `diagnose`.

A test's p-value is that of a one-sided binomial test of its rejections under a true hypothesis. Its
power is taken where the textbook's t or F test has 0.50. A prediction's coverage is the mean chance
that its interval holds the future, and its width is over the textbook's.
"""

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _tasks import keys
from scipy import optimize, stats

import rankest_jax as rk

X = np.random.default_rng(0).normal(size=(30, 2))
WIDE = (-10, 10)


def data_sets(model, theta, repeats):
    simulate = jax.jit(model.simulate)
    return [(key, model, np.float64(simulate(key, theta))) for key in keys(repeats, seed=12)]


def plane(key, theta):
    return theta["a"] + X @ theta["b"] + theta["sigma"] * jax.random.normal(key, (30,))


def groups(key, theta):
    noise = jax.random.normal(key, (20, 6))
    return theta["tau"] * noise[:, :1] + theta["sigma"] * noise[:, 1:]


def half_power(freedom, rest):
    """The noncentrality at which an F test has a power of a half."""
    edge = stats.f.ppf(0.95, freedom, rest)
    return optimize.brentq(lambda shift: stats.ncf.sf(edge, freedom, rest, shift) - 0.5, 1, 50)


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


def tests(repeats):
    harness.header("Hypothesis", "Data sets", "Rejected", "p-value", "Power")
    for name, (model, theta, held, shifted) in hypotheses().items():
        rejected, power = (
            value is not None
            and sum(
                rk.profile_pvalue(*inputs, {held: theta[held]}) <= 0.05 + 1e-6
                for inputs in data_sets(model, theta | {held: value}, repeats)
            ).item()
            for value in (theta[held], shifted)
        )
        pvalue = stats.binomtest(rejected, repeats, 0.05, alternative="greater").pvalue
        cells = (
            f"{rejected / repeats:.3f}",
            f"{pvalue:.2f}",
            f"{power / repeats:.2f}" if power else "",
        )
        harness.row(f"`{name}`", repeats, *cells)


def _student(design, at, data):
    """The width of the textbook's interval, for a new row `at` that place of the design."""
    rest = len(data) - design.shape[1]
    spread = (
        np.linalg.lstsq(design, data)[1][0]
        / rest
        * (1 + at @ np.linalg.solve(design.T @ design, at))
    )
    return 2 * stats.t.ppf(0.975, rest) * spread**0.5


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


def predictions(repeats):
    harness.header("Model", "n", "Data sets", "Coverage", "Its error", "Width ratio")
    for n in (10, 100):
        for name, (model, theta, quantity, future, textbook) in forecasts(n).items():
            found = []
            for key, _, data in data_sets(model, theta, repeats if n == 10 else repeats // 4):
                result = rk.predict(key, model, data, quantity(data))
                ends = np.float64([result.low, result.high])
                found.append([np.ptp(future(data).cdf(ends)), np.ptp(ends), textbook(data)])
            covered, own, usual = np.transpose(found)
            cells = (
                f"{covered.mean():.3f}",
                f"{stats.sem(covered):.3f}",
                f"{own.mean() / usual.mean():.2f}",
            )
            harness.row(name, n, len(found), *cells)


def misfits():
    """The model, its data from a generator, and what the first row should name."""
    x, z = np.linspace(-1, 1, 150), lambda rng: rng.normal(size=150)
    normal, poisson = rk.models.normal(150), rk.models.poisson(150)
    line = rk.Model(
        lambda key, t: t["a"] + t["b"] * x + t["sigma"] * jax.random.normal(key, x.shape),
        {"a": WIDE, "b": WIDE, "sigma": (0.01, 10)},
    )
    carry = np.tril(0.5 ** abs(np.arange(150)[:, None] - np.arange(150)))
    return {
        "heavy tails": (normal, lambda rng: rng.standard_t(3, 150)),
        "skew": (normal, lambda rng: rng.gamma(2, size=150)),
        "excess zeros": (poisson, lambda rng: rng.poisson(4, 150) * (rng.random(150) > 0.15)),
        "curvature": (line, lambda rng: x + 2 * x**2 + z(rng)),
        "uneven noise": (line, lambda rng: x + np.exp(x) * z(rng)),
        "autocorrelation": (line, lambda rng: x + carry @ z(rng)),
        "cycle": (line, lambda rng: x + np.sin(np.arange(150) * np.pi / 6) + z(rng)),
        "outlier": (normal, lambda rng: z(rng) + 8 * (np.arange(150) == rng.integers(150))),
        "none": (line, lambda rng: x + z(rng)),
    }


def diagnoses(repeats):
    harness.header("Planted", "Data sets", "Named first", "Least p-value below 0.05")
    for name, (model, draw) in misfits().items():
        found = []
        for seed, key in enumerate(keys(repeats if name == "none" else repeats // 5, seed=13)):
            data = draw(np.random.default_rng(seed))
            result = rk.diagnose(key, model, data, rk.estimate(key, model, data).theta)
            found.append([result.names[0].startswith(name), result.pvalues[0] < 0.05])
        named, rejected = np.mean(found, 0)
        harness.row(name, len(found), "" if name == "none" else f"{named:.2f}", f"{rejected:.3f}")


def times(repeats):
    harness.header("Model", "`fit`, s", "`profile_pvalue`", "`predict`", "`diagnose`")
    for name, (model, theta, held, _) in hypotheses().items():
        spent = []
        for inputs in data_sets(model, theta, 2 + repeats // 100):
            spent.append(
                [
                    harness.timed(rk.fit, *inputs)[0],
                    harness.timed(rk.profile_pvalue, *inputs, {held: theta[held]})[0],
                    harness.timed(rk.predict, *inputs, model.simulate)[0],
                    harness.timed(rk.diagnose, *inputs, theta)[0],
                ]
            )
        fit, *others = np.median(spent[1:], 0)
        harness.row(f"`{name}`", float(fit), *(f"{seconds / fit:.2f}×" for seconds in others))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tests, predictions, diagnoses, times)}
    parts, repeats = harness.start_study(__doc__, parts, repeats=200)
    for part in parts.values():
        part(repeats)
        print()
