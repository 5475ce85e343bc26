"""An estimate with intervals, and a verdict on the model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._arrays import is_staged
from rankest_jax._autodiff import not_differentiable
from rankest_jax._batching import in_turns
from rankest_jax._types import ArrayLike, Key
from rankest_jax.inference._checks import Derived, check_derived
from rankest_jax.inference._ends import Ends
from rankest_jax.inference._estimate import refusing_false_gradient
from rankest_jax.inference._intervals import interval_jobs, targets_of
from rankest_jax.inference._jobs import Jobs
from rankest_jax.inference._metering import metered_search
from rankest_jax.inference._request import Request
from rankest_jax.inference._results import Fit, Status
from rankest_jax.inference._search import Found, Search, check_searchable, rejects
from rankest_jax.model import Model
from rankest_jax.optimizers import Optimizer
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference


def fit(
    key: Key,
    model: Model,
    data: ArrayLike,
    *,
    level: float = 0.95,
    derived: Mapping[str, Callable[[Theta], Any]] | None = None,
    init: Theta | None = None,
    optimizer: Optimizer | None = None,
    tau: ranks.Tau | None = None,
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
        derived: Name → a smooth function of θ, written in JAX, that gives one number. Each gets
            an estimate and an interval too.
        max_simulations: As in `estimate`. If the budget runs out there are no intervals, since an
            unfinished search would leave them too narrow.
        key, model, data, init, optimizer, tau, m, reference, batch_size, mesh, progress: As in
            `estimate`.
    """
    request = Request.of(key, model, data, init, m, reference, batch_size, mesh)
    check_searchable(request.model, is_local=False)
    highest = ranks.highest_accepted(level, request.m)
    run = functools.partial(run_fit, highest=highest, derived=check_derived(request.model, derived))
    search = Search.of(request, init, optimizer, tau)
    return refusing_false_gradient(metered_search(run, request, search, max_simulations, progress))


def run_fit(request: Request, search: Search, highest: int, derived: Derived) -> Fit:
    jobs = interval_jobs(request, search, highest, derived)
    if is_staged(jobs):
        return _fit_in_turns(jobs, highest, derived)
    return _fit(request, *jobs.in_pieces(progress=False), highest, derived)


@jax.jit(static_argnames="highest")
def _fit_in_turns(jobs: Jobs, highest: int, derived: Derived) -> Fit:
    def work() -> Fit:
        return _fit(jobs.request, *jobs.as_one_program(), highest, derived)

    return in_turns(work, not_differentiable, jobs.request.search_points <= 1)


@jax.jit(static_argnames="highest")
def _fit(
    request: Request, prepared: tuple[Found, Any], ends: Ends, highest: int, derived: Derived
) -> Fit:
    (estimate, state, *_), box, ends = prepared[0], request.model.box, ends.merged()
    blank = jnp.where(ends.exist, 0, jnp.nan)
    pvalue = jnp.maximum(estimate.fit_pvalue, ends.pvalue)
    rejected = estimate.rejected & rejects(pvalue, request.m)
    status = jnp.where((estimate.status == Status.REJECTED) & ~rejected, Status.OK, estimate.status)
    status = jnp.where((status == Status.OK) & ~ends.exist, Status.EMPTY_REGION, status)
    (low, derived_low), (high, derived_high) = (
        jnp.split(end + blank, [box.size]) for end in ends.limits
    )
    values = (
        targets_of(request.model, derived)(state.best_point)[box.size :] + 0 * estimate.vector[0]
    )
    return Fit(
        **vars(dataclasses.replace(estimate, status=status, fit_pvalue=pvalue, rejected=rejected)),
        low=jnp.where(low <= 0, box.low, box.from_unit(low)),
        high=jnp.where(high >= 1, box.high, box.from_unit(high)),
        reaches_bound=(low <= 0) | (high >= 1),
        widened=ends.exist & ends.widened,
        derived_rows=jnp.stack([values, derived_low, derived_high], 1),
        derived_names=derived.names,
        level=highest / request.m,
    )
