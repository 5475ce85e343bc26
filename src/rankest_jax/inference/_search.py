"""The search for the best θ: scan the box, minimise, and judge where that ends."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax import optimizers, ranks
from rankest_jax._types import Key, Numeric, Tree
from rankest_jax.inference import _checks
from rankest_jax.inference._linearisation import with_linearisation
from rankest_jax.inference._problem import Problem, Summaries
from rankest_jax.inference._request import Request
from rankest_jax.inference._results import Estimate, Status, Trace
from rankest_jax.inference._roots import Roots, find_roots
from rankest_jax.inference._scan import promising, scan_box
from rankest_jax.inference._smoothness import has_true_slope
from rankest_jax.model import Model
from rankest_jax.optimizers import Objective, Optimizer, Path
from rankest_jax.optimizers._gauss_newton import NEEDS_LINEARISATION, GaussNewton, Memory
from rankest_jax.optimizers._gradient import Gradient
from rankest_jax.parameters import Theta
from rankest_jax.references._simulated_score import SimulatedScore

MAX_SEARCHED_PARAMETERS, MAX_LOCAL_PARAMETERS = 50, 1000
_REJECTION_LEVEL = 0.01
# Closer to a bound than this share of the optimiser's scale counts as touching it.
_TOUCHING = 0.01


def problem_objective(problem: Problem, tau: ranks.Tau | None) -> Objective:
    smoothed = problem.objective(tau)
    is_score = isinstance(problem.reference, SimulatedScore)
    return with_linearisation(problem, smoothed) if is_score else smoothed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Search:
    """The checked options of a search."""

    init: Theta
    tau: ranks.Tau | None
    optimizer: Optimizer = jax.tree.static()

    @classmethod
    def of(cls, request: Request, init: Theta, optimizer: Any, tau: Any) -> Search:
        model, is_score = request.model, request.is_score
        check_searchable(model, is_local=init is not None and not is_score)
        if init is None and not model.box.is_finite:
            raise ValueError(
                f"The bounds of {model.box.unbounded_labels} are infinite, so the box cannot be "
                "searched. Give init=, or finite bounds."
            )
        if optimizer is None and is_score:
            optimizer = optimizers.gauss_newton()
        elif optimizer is None:
            optimizer = optimizers.kiefer_wolfowitz() if model.box.size == 1 else optimizers.spsa()
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "optimizer must be made by optimizers.gauss_newton(), optimizers.spsa(), "
                "optimizers.kiefer_wolfowitz() or optimizers.gradient(optax_optimizer); "
                f"got {optimizer!r}."
            )
        if isinstance(optimizer, GaussNewton) and not is_score:
            raise ValueError(NEEDS_LINEARISATION)
        start = None if init is None else _checks.check_theta(model, init, "init")
        return cls(start, _checks.check_tau(tau), optimizer)


def check_searchable(model: Model, is_local: bool) -> None:
    if model.box.size > (MAX_LOCAL_PARAMETERS if is_local else MAX_SEARCHED_PARAMETERS):
        raise ValueError(
            f"The model has {model.box.size} parameters. A search takes at most "
            f"{MAX_SEARCHED_PARAMETERS}, or {MAX_LOCAL_PARAMETERS:,} in estimate with init= and a "
            "reference such as references.mmd(). Minimise smoothed_rank in your own optax loop."
        )


class Found(NamedTuple):
    """An estimate, with what a search for the region's edges can reuse."""

    estimate: Estimate
    state: optimizers.State
    context: Tree
    summaries: Summaries
    tried: Path
    roots: Roots | None
    """Those of the simulated score, if all its modes were asked for."""


class _Descent(NamedTuple):
    state: optimizers.State
    path: Path
    scanned: Path
    """The points of the box at which the objective itself was tried."""
    roots: Roots | None


def find(problem: Problem, search: Search, all_modes: bool = False) -> Found:
    box = problem.model.box
    all_modes &= isinstance(problem.reference, SimulatedScore)
    start = None if search.init is None else box.to_unit(search.init)
    close = promising(problem, start) if start is None or all_modes else None
    smoothed = problem_objective(problem, search.tau)
    descent = _descend(problem.streams.optimizer, smoothed, search, start, close, all_modes)
    state, path, scanned, roots = descent

    vector, by_roots = box.from_unit(state.best_point), isinstance(search.optimizer, GaussNewton)
    context = (
        Memory.of(smoothed, state).best.context.context if by_roots else problem.context(vector)
    )
    summaries = problem.summaries(vector, context)
    has_start = jnp.isfinite(close.values.min()) if close and start is None else True
    estimate = _judged(problem, search, descent, context, summaries, has_start)
    tried = jax.tree.map(lambda *parts: jnp.concatenate(parts), scanned, path)
    return Found(estimate, state, context, summaries, tried, roots)


def _descend(
    key: Key,
    smoothed: Objective,
    search: Search,
    start: jax.Array | None,
    close: Path | None,
    all_modes: bool,
) -> _Descent:
    """From `start`, or without one from the places `close`."""
    size = close.points.shape[1] if close else len(search.init)
    scanned, roots = Path(jnp.zeros((0, size)), jnp.zeros(0)), None
    if isinstance(search.optimizer, GaussNewton):
        state, path, roots = find_roots(key, search.optimizer, smoothed, start, close, all_modes)
        return _Descent(state, path, scanned, roots)
    if start is None and close:
        scanned = scan_box(smoothed, close)
        start = scanned.points[scanned.values.argmin()]
    state, path = optimizers.minimize(key, search.optimizer, smoothed, start)
    if all_modes:
        newton = optimizers.gauss_newton()
        roots = find_roots(key, newton, smoothed, state.best_point, close, all_modes)[2]
    return _Descent(state, path, scanned, roots)


def _judged(
    problem: Problem,
    search: Search,
    descent: _Descent,
    context: Tree,
    summaries: Summaries,
    has_start: Numeric,
) -> Estimate:
    """The estimate where `descent` ended, given the context and the summaries there."""
    box, (state, path, *_) = problem.model.box, descent
    sound = problem.data_is_finite if search.init is None else problem.is_sound(search.init)
    vector, slots = box.from_unit(state.best_point), problem.combine(context, summaries)
    pvalue, found = problem.fit_pvalue(context, summaries), sound & jnp.isfinite(state.best_value)
    rejected = found & rejects(pvalue, problem.m)
    trusted = not isinstance(search.optimizer, Gradient) or has_true_slope(
        problem, state.best_point, state.scale
    )
    faults = {
        Status.BAD_INPUT: ~sound,
        Status.NOTHING_FOUND: ~found,
        Status.NO_GRADIENT: jnp.logical_not(trusted),
        Status.NOT_CONVERGED: ~state.converged,
        Status.REJECTED: rejected,
    }
    margin, blank = _TOUCHING * state.scale, jnp.where(found & trusted, 0, jnp.nan)
    # Runs that a budget refused look like failures, which must not hide the best θ so far.
    is_given = (found & trusted) | (sound & has_start & problem.model.is_spent(pvalue))
    return Estimate(
        vector=jnp.where(is_given, vector, jnp.nan),
        status=jnp.select(list(faults.values()), [int(status) for status in faults], Status.OK),
        converged=found & trusted & state.converged,
        rank=jnp.where(sound, problem.rank(slots), 0),
        fit_pvalue=pvalue + blank,
        rejected=rejected,
        at_bound=found * ((state.best_point > 1 - margin) * 1 - (state.best_point < margin)),
        trace=Trace(
            box.layout.unflatten(box.from_unit(path.points) + blank),
            path.values + blank,
            state.iteration,
        ),
        failed_share=summaries.failed_share + blank,
        simulations=None,
        layout=box.layout,
        m=problem.m,
    )


def rejects(pvalue: jax.Array, m: int) -> jax.Array:
    # The slack keeps a p-value that equals the threshold below it after rounding.
    return pvalue <= max(_REJECTION_LEVEL, 1 / m) * (1 + 1e-5)
