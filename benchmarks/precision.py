"""Estimates and intervals against the likelihood, on simulated and on real data."""

import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
from harness import key_of, listed, table, timed
from scipy import stats
from tasks import FURTHER, KINDS, NO_LIKELIHOOD, STRUCTURED, TASKS, TEXTBOOK, UNSEEN, built
from tasks.in_numpy import CONSTRAINTS, IN_NUMPY
from tasks.regression import REGRESSIONS
from tasks.structured import LAYOUTS

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.ranks import highest_accepted, threshold_among
from rankest_jax.references._tests import Tests
from rankest_jax.search.readings import aimed_test

# So many data sets get a profile-likelihood interval and approximate ends. Ranks are among M.
PROFILED, M = 60, 20
TITLES = "Task", "Fits", "RMSE ratio", "Coverage", "p-value", "Width ratio", "Approximate"
TITLES += "Misses", "Not `ok`", "Uniform", "Runs"
UNSTRUCTURED = [name for name in TEXTBOOK | NO_LIKELIHOOD | FURTHER if name != "normal_10"]


class Outcome(NamedTuple):
    rows: np.ndarray
    """The estimate, and the lower and the upper ends."""
    ok: bool
    runs: int


class Trial(NamedTuple):
    exact: Outcome
    approximate: Outcome | None
    misses: int
    rank: int
    yardstick: np.ndarray


def fitted(key, model, data, truth, **options):
    """With an angle on the truth's side of the seam, and an integer's interval as wide as it has
    values."""
    fit = jax.device_get(rk.fit(key, model, data, missing="drop", progress=False, **options))
    entries = model.box.coding.entries
    periods, halves = np.transpose([(entry.period, entry.is_integer / 2) for entry in entries])
    turns = periods * np.round((truth - fit.vector) / (periods + (periods == 0)))
    rows = turns + np.array([fit.vector, fit.low - halves, fit.high + halves])
    return Outcome(rows, bool(fit.ok), fit.simulations)


def covers(rows, truth):
    return (rows[..., 1, :] <= truth) & (truth <= rows[..., 2, :])


@on_host()
def misses(key, model, data, truth, outcome):
    """How many ends leave out the truth, although their tests accept it."""
    size = model.box.size
    left_out = ~covers(outcome.rows, truth)[:size]
    if not left_out.any():
        return 0
    tests = Tests(problem_of(key, model, data, missing="drop"))
    vectors = np.tile(truth[:size], (size, 1))
    slots = aimed_test(tests, vectors, [np.eye(size)], np.zeros(size)).slots
    accepted = slots.values[:, 0] <= threshold_among(*slots, highest_accepted(0.95, tests.m))
    return int((left_out & accepted).sum())


def trial(name, number):
    task, (model, simulate), key = TASKS[name], built(name), key_of(number, seed=3)
    inputs, truth = (key, model, data := simulate(key)), np.float64(task.truth)
    exact, is_profiled = fitted(*inputs, truth), number < PROFILED
    return Trial(
        exact=exact,
        approximate=fitted(*inputs, truth, exact=False) if is_profiled else None,
        misses=misses(*inputs, truth, exact),
        rank=int(rk.rank(*inputs, task.theta(model), m=M, missing="drop")),
        yardstick=task.yardstick(model, data, is_profiled),
    )


def ratio(own, yardstick):
    """Of their means, over the data sets that have both."""
    missing = 0 * own + 0 * yardstick
    return np.nanmean(own + missing, 0) / np.nanmean(yardstick + missing, 0)


def figures(truth, outcomes, yardsticks):
    """Cells for the RMSE ratio, the coverage, its p-value, and the width or its ratio."""
    own, best = np.array([o.rows for o in outcomes]), np.array(yardsticks[: len(outcomes)])
    counts, widths = covers(own, truth).sum(0), own[:, 2] - own[:, 1]
    pvalue = stats.binomtest(counts.min(), len(own), 0.95, alternative="less").pvalue
    rmse, width = "", listed(np.nanmean(widths, 0), "#.3g") + " (width)"
    if np.isfinite(best).any():
        rmse = listed(ratio((own[:, 0] - truth) ** 2, (best[:, 0] - truth) ** 2) ** 0.5)
        width = listed(ratio(widths, best[:, 2] - best[:, 1]))
    return rmse, listed(counts / len(own), ".3f"), f"{pvalue:.2f}", width


def uniform_pvalue(ranks):
    return f"{stats.chisquare(np.bincount(ranks, minlength=M + 1)[1:]).pvalue:.2f}"


def study(name, trials):
    exact, approximate, missed, ranks, yardsticks = zip(*trials, strict=True)
    truth, approximate = TASKS[name].truth, list(filter(None, approximate))
    runs = [np.median([o.runs for o in fits]) / len(truth) for fits in (exact, approximate)]
    return (
        *(f"`{name}`", len(exact), *figures(truth, exact, yardsticks)),
        figures(truth, approximate, yardsticks)[3],
        f"{sum(missed)} of {2 * len(truth) * len(exact):,}",
        *(sum(not outcome.ok for outcome in exact), uniform_pvalue(ranks)),
        "; ".join(f"{round(count, -2):,.0f}" for count in runs),
    )


@table(*TITLES, cases=[*TEXTBOOK, "private_normal"], repeats=800)
def textbook(name, run):
    """A task with p parameters gets 1/p of the repeats, so that each has as many ends."""
    yield study(name, run.repeat(trial, name, run.repeats // len(TASKS[name].truth)))


_OTHER_LAYOUTS = "slopes_wide", "slopes_shuffled"


@table(*TITLES, cases=[*(n for n in STRUCTURED if n not in _OTHER_LAYOUTS), "garch"], repeats=200)
def structured(name, run):
    yield study(name, run.repeat(trial, name))


@table(*TITLES, cases=["monthly", *(name for name in UNSEEN if name != "monthly")], repeats=200)
def unseen(name, run):
    yield study(name, run.repeat(trial, name))


@table(*TITLES, cases=KINDS, repeats=200)
def kinds(name, run):
    yield study(name, run.repeat(trial, name))


def regression_trial(name, number):
    task, (model, simulate), key = TASKS[name], built(name), key_of(number, seed=3)
    inputs, truth = (key, model, data := simulate(key)), np.float64(task.truth)
    outcome = fitted(*inputs, truth)
    return outcome.rows, task.yardstick(model, data), misses(*inputs, truth, outcome), outcome.runs


@table(
    *("Parameters, rows", "Fits", "RMSE ratio", "Coverage", "Width ratio", "Misses", "Runs"),
    cases=REGRESSIONS,
    repeats=12_000,
)
def many_parameters(name, run):
    """Each cell has the mean over the slopes, and then σ. A task gets 1/p² of the repeats."""
    truth = TASKS[name].truth
    found = run.repeat(regression_trial, name, max(run.repeats // len(truth) ** 2, 1))
    own, best, missed, runs = map(np.array, zip(*found, strict=True))
    rmse = ratio((own[:, 0] - truth) ** 2, (best[:, 0] - truth) ** 2) ** 0.5
    cells = rmse, covers(own, truth).mean(0), ratio(np.ptp(own[:, 1:], 1), np.ptp(best[:, 1:], 1))
    yield (
        *(", ".join(name.split("_")[1:]), len(own)),
        *(listed([cell[:-1].mean(), cell[-1]]) for cell in cells),
        f"{missed.sum()} of {own[:, 1:].size:,}",
        f"{round(np.median(runs) / len(truth), -2):,.0f}",
    )


def against_likelihood(task, data):
    """Cells for one fit: its gap in standard errors, its width ratios, its runs and its status;
    and its seconds."""
    model = task.make()
    spent, outcome = timed(fitted, jax.random.key(0), model, data, task.truth)
    (estimate, *ends), (best, low, high) = outcome.rows, task.yardstick(model, data)
    gap = (abs(estimate - best) / (high - low)).max() * 2 * 1.96
    widths = listed(np.ptp(ends, 0) / (high - low))
    return f"{gap:.2f}", widths, f"{outcome.runs:,}", outcome.ok, spent


def real_trial(name, _):
    return against_likelihood(TASKS[name], TASKS[name].real)[:-1]


_WITH_REAL_DATA = [name for name, task in TASKS.items() if task.real is not None]


@table("Task", "Gap", "Width ratio", "Runs", "`ok`", cases=_WITH_REAL_DATA)
def real_data(name, run):
    yield f"`{name}`", *run.repeat(real_trial, name, 1)[0]


def layout_trial(layout, number):
    """The estimates from two keys. One key gives the same data in every layout."""
    (model, simulate), key = built(f"slopes_{layout}"), key_of(number, seed=4)
    data = simulate(key)
    return np.array([rk.estimate(own, model, data).vector for own in jax.random.split(key)])


@table("Layout", "With another key, and the layout", "Difference", repeats=50)
def layouts(_, run):
    names = list(LAYOUTS)[: 1 if run.is_quick else None]
    found = {name: np.array(run.repeat(layout_trial, name)) for name in names}
    errors = np.mean([values.std(0) for values in found.values()], (0, 1))
    for first, second in itertools.combinations_with_replacement(names, 2):
        gaps = (found[first] - found[second][:, ::-1]) / errors
        yield first, second, f"{np.sqrt(np.mean(gaps**2)):.2f}"


@functools.lru_cache(maxsize=2)
def in_numpy(name):
    return rk.Model.from_numpy(
        IN_NUMPY[name][0], built(name)[0].bounds, constraint=CONSTRAINTS.get(name)
    )


def budget_trial(name, number):
    """A fit on the budget and its yardstick; and for a tenth, the runs that no budget takes."""
    task, model, key = TASKS[name], in_numpy(name), key_of(number, seed=8)
    inputs = key, model, (data := np.asarray(model.simulate(key, task.theta(model))))
    verbs = [] if number % 10 else [rk.estimate, rk.fit]
    return (
        fitted(*inputs, task.truth, max_simulations=1500 + 1000 * model.box.size),
        task.yardstick(model, data, number < PROFILED),
        [verb(*inputs, progress=False).simulations for verb in verbs],
    )


@table(
    *("Model", "Runs for an estimate", "For exact ends", "With intervals on the budget"),
    *("RMSE ratio", "Coverage", "Width ratio"),
    cases=IN_NUMPY,
    repeats=200,
)
def budgets(name, run):
    found = run.repeat(budget_trial, name)
    counts = np.transpose([runs for _, _, runs in found if runs])
    outcomes, yardsticks, _ = zip(*(t for t in found if np.isfinite(t[0].rows).all()), strict=True)
    rmse, coverage, _, width = figures(TASKS[name].truth, outcomes, yardsticks)
    runs = (f"{np.median(own):,.0f}; {own.max():,}" for own in counts)
    yield f"`{name}`", *runs, f"{len(outcomes)} of {len(found)}", rmse, coverage, width
