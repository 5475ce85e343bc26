"""An estimate with intervals, and a verdict on the model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._backend.algebra import normalised
from rankest_jax._backend.autodiff import in_turns, not_differentiable
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call_search
from rankest_jax.inference._status import judged, judged_with_ends, refusing_false_answers
from rankest_jax.optimizers import Optimizer
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.results.fit import Fit
from rankest_jax.search.estimate import Found, Search
from rankest_jax.search.intervals import find_intervals
from rankest_jax.search.targets import Derived, Targets
from rankest_jax.simulation.coding import PLATEAU, Coding
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model


def fit(
    key: Key,
    model: Model,
    data: Data,
    *,
    level: float = 0.95,
    exact: bool = True,
    derived: Mapping[str, Callable[[Theta], Any]] | None = None,
    init: Theta | None = None,
    optimizer: Optimizer | None = None,
    tau: ranks.Tau | None = None,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    max_simulations: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """An estimate, an interval for each parameter, and a verdict on the model.

    An interval holds every value that some setting of the other parameters makes acceptable. So
    each covers at least at `level`, provided the search finds its ends. Where the model fits poorly
    the region shrinks, which would look like precision, so `fit` then enlarges it.

    Args:
        level: The confidence level. It is rounded up to a multiple of 1/m.
        exact: With False, the ends are approximate, and take about a fifth of the runs. That needs
            the default reference.
        derived: Name → a smooth function of θ, written in JAX, that gives one number. Each gets
            an estimate and an interval too.
        max_simulations: A hard budget of runs. If it is too small for exact ends they are
            approximate, and `.exact` is false. If it is too small even for those, there are none.
        key, model, data, init, optimizer, tau, missing, m, reference, batch_size, mesh, progress:
            As in `estimate`.
    """
    problem = _checks.problem_of(key, model, data, init, m, reference, batch_size, mesh, missing)
    _checks.check_searchable(problem.model, is_local=False)
    if not isinstance(exact, bool | np.bool):
        raise TypeError(f"exact must be True or False (static under jit); got {exact!r}.")
    if not (exact or problem.is_score):
        raise ValueError(
            "exact=False needs references.simulated_score(), the default. Leave one out."
        )
    settings = ranks.highest_accepted(level, problem.m), bool(exact)
    inputs = (
        _checks.search_of(problem, init, optimizer, tau),
        _checks.check_derived(problem.model, derived),
    )
    return refusing_false_answers(
        call_search(
            _fit, problem, settings, *inputs, max_simulations=max_simulations, progress=progress
        )
    )


def _fit(tests: Tests, *options: Any) -> Fit:
    return in_turns(lambda: fitted(tests, *options), not_differentiable)


def fitted(tests: Tests, max_rank: int, exact: bool, search: Search, derived: Derived) -> Fit:
    targets, space, box = Targets(tests.runs, derived), tests.space, tests.model.box
    found, ends = find_intervals(tests, search, targets, max_rank, exact)
    estimate = judged(tests, search, found)
    exist = ends.exist & xp.isfinite(estimate.fit_pvalue)

    stand_in = space.point(xp.asarray(tests.model.stand_in))
    point = xp.where(found.optimum.is_found, found.optimum.point, stand_in)
    own, slopes = (part[0, targets.ends // 2 :] for part in targets.at(point[None]))
    no_ends, no_estimate = xp.where(exist, 0, xp.nan), 0 * estimate.vector[0]
    limits = xp.stack([xp.minimum(ends.limits[0], own), xp.maximum(ends.limits[1], own)]) + no_ends
    (low, high), reaches_bound = _entry_ends(tests, point, limits)
    known = box.size + len(box.coding.simplexes)
    rows = _rows(box.coding, len(own))

    def by_row(values: Array) -> Array:
        """In the order of the table. An entry that is held gets 0."""
        return xp.concatenate([values, xp.zeros_like(values[:1])])[rows]

    scales, correlation = _spread(tests, found, point, slopes)
    return Fit(
        **vars(judged_with_ends(tests, estimate, found, ends.pvalue, exist)),
        low=low + no_ends,
        high=high + no_ends,
        reaches_bound=reaches_bound,
        widened=exist & ends.widened,
        derived_rows=xp.stack([own + no_estimate, *limits], 1)[known:],
        exact=xp.asarray(ends.exact),
        scales=None if scales is None else by_row(scales) + no_estimate,
        correlation=None if correlation is None else by_row(by_row(correlation).T),
        modes=xp.asarray(1 if found.roots is None else found.roots.modes(found.best).sum()),
        reaches_failures=exist & by_row(ends.untestable.reshape(2, -1).any(0)),
        derived_names=derived.names,
        level=max_rank / tests.m,
    )


def _rows(coding: Coding, count: int) -> np.ndarray:
    """Each table row's place among so many targets, or −1 for an entry that is held."""
    places, known = np.arange(count), len(coding.free) + len(coding.simplexes)
    return np.append(coding.arranged(places[:known], -1), places[known:])


def _entry_ends(tests: Tests, point: Array, limits: Array) -> tuple[Array, Array]:
    """From the targets' lower and upper `limits`: those of each entry of θ, and whether either is a
    bound."""
    space, box, sides = tests.space, tests.model.box, np.array([[-1], [1]])
    free, last = limits[:, : box.size], limits[:, box.size :][:, : len(box.coding.simplexes)]
    is_whole_turn = space.is_circle & (free[1] - free[0] >= 1)
    free = xp.where(is_whole_turn, point + sides / 2, free)
    is_out = sides * free >= sides * xp.stack(space.box)
    ends = xp.where(is_out, xp.stack([box.low, box.high]), space.vector(free))
    # An integer belongs to the interval if that reaches the middle of its plateau.
    ends = sides * box.coding.rounded(sides * ends, PLATEAU / 2)
    is_out |= box.coding.integers & (ends == xp.stack([box.low, box.high]))
    reaches = xp.append(is_out.any(0) | is_whole_turn, ((last < 1e-4) | (last > 1 - 1e-4)).any(0))
    return box.coding.arranged(xp.hstack([ends, last.clip(0, 1)])), box.coding.arranged(reaches, 0)


def _spread(
    tests: Tests, found: Found, point: Array, slopes: Array
) -> tuple[Array | None, Array | None]:
    """The standard errors and correlations of the table's rows, whose `slopes` are given."""
    if not tests.problem.is_score:
        return None, None
    covariance = found.verdict.covariance if found.verdict else xp.full((len(point),) * 2, xp.nan)
    slopes, lengths = normalised(slopes)
    covariance = slopes @ covariance @ slopes.T
    errors = xp.sqrt(xp.diag(covariance))
    units = xp.append(tests.space.stretch(tests.space.vector(point)), lengths[len(point) :])
    return errors * units, covariance / xp.maximum(xp.outer(errors, errors), 1e-37)
