"""What to expect of the method on one's own simulator, from repeats at a known θ."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._backend.algebra import finite, first_positive
from rankest_jax._backend.compiled import SHARED
from rankest_jax._backend.inputs import as_count, is_traced
from rankest_jax._backend.loops import each
from rankest_jax._backend.namespace import masked_mean, xp
from rankest_jax._backend.types import Array, Key, Tree
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call, in_bulk
from rankest_jax.inference._fit import fitted
from rankest_jax.inference._progress import in_pieces
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.results.coverage import Coverage
from rankest_jax.search.estimate import Search
from rankest_jax.search.targets import Derived
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.runs import derived_words
from rankest_jax.simulation.streams import Stream

MAX_REPEATS = 10**7


class _Fits(NamedTuple):
    estimates: Array
    low: Array
    high: Array
    ok: Array


def coverage(
    key: Key,
    model: Model,
    theta: Theta,
    *,
    repeats: int = 1000,
    intervals: bool = False,
    level: float = 0.95,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Coverage:
    """Simulate `repeats` data sets at θ, and analyse each with a key of its own.

    Args:
        intervals: Whether to `fit` each one too, for each parameter's coverage, width, bias and
            RMSE. That takes some 20 times as long. A missing interval counts as not covering.
            If a bound is infinite, the fits start at θ.
        progress: Whether to show a bar. By default it shows on long work, and never under `jit`.
        key, model, theta, level, m, reference, batch_size, mesh: As in `rank` and `fit`.

    >>> from rankest_jax import models, references
    >>> model, mmd = models.exponential(5), references.mmd()
    >>> study = coverage(jax.random.key(0), model, {"rate": 2.0}, m=20, reference=mmd)
    >>> print(abs(study.rate - 0.95) < 3 * study.error)
    True
    """
    if as_count(repeats, "repeats", least=2) > MAX_REPEATS:
        raise ValueError(f"repeats may be at most {MAX_REPEATS:,}; got {repeats:,}.")
    _checks.check_progress(progress)
    model = _checks.check_model(model, theta)
    problem = _checks.problem_of(key, model, _checks.NO_DATA, theta, m, reference, batch_size, mesh)
    vector, max_rank = _checks.check_theta(model, theta), ranks.highest_accepted(level, problem.m)
    init = None if model.box.is_finite else theta
    search = _checks.search_of(problem, init, None, None) if intervals else None
    study = call(_study, problem, (repeats, max_rank, progress), vector, search)
    if not is_traced(study) and not np.any(np.asarray(study.ranks)):
        raise ValueError(f"Every run of the simulator failed at theta = {theta}. Choose another.")
    return study


def _repeats(
    tests: Tests, max_rank: int, truth: Array, search: Search | None, indices: Array
) -> Tree:
    """The rank at the truth, or 0 if its run failed; and with a `search`, parts of the fit."""

    def once(words: Array) -> Tree:
        own = Tests(dataclasses.replace(tests.problem, words=words))
        data, succeeded, _ = own.runs.draw(Stream.REPEATS.numbers([0]), truth[None])
        own = own.with_data(data[0])
        rank = xp.where(succeeded, own.rank(own.slots(truth[None])), 0)[0]
        if search is None:
            return rank, None
        fit = fitted(own, max_rank, True, search, Derived())
        return rank, _Fits(fit.vector, fit.low, fit.high, fit.ok)

    words = SHARED.jit(derived_words)(tests.runs.words, Stream.REPEATS.numbers(indices))
    return each(once, xp.asarray(words), len(indices))


def _study(
    tests: Tests,
    repeats: int,
    max_rank: int,
    progress: bool | None,
    truth: Array,
    search: Search | None,
) -> Coverage:
    analyse, size = in_bulk(_repeats, tests, (max_rank,), truth, search, count=repeats, size=1)
    with in_pieces(analyse, size, progress, total=repeats) as repeat:
        found, fits = repeat(xp.arange(repeats))

    rate, error = _mean_and_error(found > 0, found <= max_rank)
    ok_rate = table = None
    if fits is not None:
        ok_rate = _mean_and_error(found > 0, fits.ok)[0]
        table = _table(tests, truth, fits, found > 0)
    layout = tests.model.box.layout
    return Coverage(rate, error, found, ok_rate, table, layout, max_rank / tests.m, tests.m)


def _table(tests: Tests, truth: Array, fits: _Fits, succeeded: Array) -> Array:
    """For each entry of θ: the coverage, the width, the bias and the RMSE, with their errors."""
    coding, summary = tests.model.box.coding, functools.partial(_mean_and_error, succeeded)
    # Squares of very small or very large numbers would leave the range of a float.
    unit = coding.arranged(xp.append(tests.space.stretch(truth), xp.ones(len(coding.simplexes))), 1)
    truth, periods = coding.all_entries(truth), np.array([e.period for e in coding.entries])
    # An angle's interval lies around its estimate, and so must the truth.
    truth = truth + periods * finite(xp.round((fits.estimates - truth) / periods))
    errors = (fits.estimates - truth) / unit
    square, square_error = summary(errors**2)
    rmse = xp.stack([square, square_error / 2]) / xp.sqrt(first_positive(square, 1))
    covered = summary((fits.low <= truth) & (truth <= fits.high))
    scaled = summary((fits.high - fits.low) / unit), summary(errors), rmse
    return xp.stack([covered, *(unit * figure for figure in scaled)], 1)


def _mean_and_error(succeeded: Array, values: Array) -> Array:
    """Over the repeats that have a data set and a value."""
    counted = (succeeded & ~xp.isnan(values).T).T
    mean, count = masked_mean(values.astype(float), counted, 0), counted.sum(0)
    error = xp.sqrt(masked_mean((values - mean) ** 2, counted, 0) / count)
    return xp.where(count > 0, xp.stack([mean, error]), xp.nan)
