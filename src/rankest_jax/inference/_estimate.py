"""The point estimate: search the box, then minimise the smoothed rank."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from rankest_jax import optimizers, ranks
from rankest_jax._arrays import is_traced
from rankest_jax._autodiff import derivative_of, frozen, not_differentiable
from rankest_jax._batching import in_turns
from rankest_jax.inference import _checks
from rankest_jax.inference._implicit import differentiable_root
from rankest_jax.inference._linearisation import with_linearisation
from rankest_jax.inference._metering import metered_search
from rankest_jax.inference._problem import Problem, Request, Summaries
from rankest_jax.inference._results import MESSAGES, Estimate, Status, Trace
from rankest_jax.inference._roots import Roots, find_roots
from rankest_jax.inference._scan import promising, scan_box
from rankest_jax.inference._smoothness import has_true_slope
from rankest_jax.model import Model
from rankest_jax.optimizers import Objective, Optimizer, Path
from rankest_jax.optimizers._gauss_newton import NEEDS_LINEARISATION, GaussNewton
from rankest_jax.optimizers._gradient import Gradient
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference
from rankest_jax.references._simulated_score import SimulatedScore

ResultT = TypeVar("ResultT", bound=Estimate)

MAX_SEARCHED_PARAMETERS, MAX_LOCAL_PARAMETERS = 50, 1000
_REJECTION_LEVEL = 0.01
# Closer to a bound than this share of the optimiser's scale counts as touching it.
_TOUCHING = 0.01


def estimate(
    key: jax.Array,
    model: Model,
    data: Any,
    *,
    init: Theta | None = None,
    optimizer: Optimizer | None = None,
    tau: ranks.Tau | None = None,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    max_simulations: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The θ that minimises the smoothed rank of the data, with the key held fixed.

    With the default reference and optimiser that is a root of the simulated score, and `.theta` is
    differentiable in the data and in the model's `args`.

    Args:
        init: Where the optimiser starts. By default a search of the whole box decides. Infinite
            bounds need it, and so does `bounds=None`, where it may be any pytree.
        optimizer: One from `optimizers`. The default is Gauss-Newton for the simulated score. For
            other references it is Kiefer-Wolfowitz for one parameter and SPSA for more.
        tau: As in `ranks.smoothed_rank`.
        max_simulations: A hard budget of runs. When it is spent the result is the best θ so far,
            with the status `OUT_OF_BUDGET`.
        progress: Whether to show a bar, which counts runs. By default it shows on long work, and
            never under `jit`.
        key, model, data, m, reference, batch_size, mesh: As in `rank`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(500), jax.random.key(0)
    >>> result = estimate(key, model, model.simulate(key, {"rate": 2.0}))
    >>> print(result.ok, abs(result.theta["rate"] - 2) < 0.5)
    True True
    """
    request = Request.of(key, model, data, init, m, reference, batch_size, mesh)
    search = Search.of(request, init, optimizer, tau)
    return refusing_false_gradient(
        metered_search(_estimate, request, search, max_simulations, progress)
    )


def objective(
    key: jax.Array,
    model: Model,
    data: Any,
    *,
    tau: ranks.Tau | None = None,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> Objective:
    """What `estimate` minimises, for your own loop over an optimiser's `init` and `step`.

    Its points lie in the unit cube: `model.to_unit` and `model.from_unit` convert.
    """
    request = Request.of(key, model, data, None, m, reference, batch_size, mesh)
    return problem_objective(Problem(request), _checks.check_tau(tau))


def problem_objective(problem: Problem, tau: ranks.Tau | None) -> Objective:
    smoothed = problem.objective(tau)
    is_score = isinstance(problem.reference, SimulatedScore)
    return with_linearisation(problem, smoothed) if is_score else smoothed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Search:
    """The checked options of a search."""

    init: Any
    optimizer: Optimizer = dataclasses.field(metadata={"static": True})
    tau: ranks.Tau | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, request: Request, init: Any, optimizer: Any, tau: Any) -> "Search":
        model, is_score = request.model, isinstance(request.reference, SimulatedScore)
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
        return cls(start, optimizer, _checks.check_tau(tau))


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
    context: Any
    summaries: Summaries
    tried: Path
    roots: Roots | None
    """Those of the simulated score, if all its modes were asked for."""


def find(problem: Problem, search: Search, all_modes: bool = False) -> Found:
    box, smoothed = problem.model.box, problem_objective(problem, search.tau)
    key, by_roots = problem.streams.optimizer, isinstance(search.optimizer, GaussNewton)
    all_modes &= isinstance(problem.reference, SimulatedScore)
    scanned, sound = Path(jnp.zeros((0, box.size)), jnp.zeros(0)), problem.data_is_finite
    start, roots = None, None
    if search.init is not None:
        sound, start = problem.is_sound(search.init), box.to_unit(search.init)
    close = promising(problem, start) if start is None or all_modes else None
    has_start = jnp.isfinite(close.values.min()) if close and start is None else True
    if by_roots:
        state, path, roots = find_roots(key, search.optimizer, smoothed, start, close, all_modes)
    else:
        if start is None and close:
            scanned = scan_box(smoothed, close)
            start = scanned.points[scanned.values.argmin()]
        state, path = optimizers.minimize(key, search.optimizer, smoothed, start)
        if all_modes:
            newton = optimizers.gauss_newton()
            roots = find_roots(key, newton, smoothed, state.best_point, close, all_modes)[2]

    vector = box.from_unit(state.best_point)
    context = state.memory.best.context.context if by_roots else problem.context(vector)
    summaries = problem.summaries(vector, context)
    slots = problem.combine(context, summaries)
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
    estimate = Estimate(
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
    tried = jax.tree.map(lambda *parts: jnp.concatenate(parts), scanned, path)
    return Found(estimate, state, context, summaries, tried, roots)


def rejects(pvalue: jax.Array, m: int) -> jax.Array:
    # The slack keeps a p-value that equals the threshold below it after rounding.
    return pvalue <= max(_REJECTION_LEVEL, 1 / m) * (1 + 1e-5)


def refusing_false_gradient(result: ResultT) -> ResultT:
    # Waiting in this way lets Ctrl-C through, which converting the array does not.
    if not is_traced(result.status) and jax.block_until_ready(result.status) == Status.NO_GRADIENT:
        raise ValueError(MESSAGES[Status.NO_GRADIENT])
    return result


@jax.jit
def _estimate(request: Request, search: Search) -> Estimate:
    problem = Problem(request)
    is_crowded = problem.search_points <= 1
    if not isinstance(search.optimizer, GaussNewton):
        return in_turns(lambda: find(problem, search).estimate, not_differentiable, is_crowded)
    result, state = in_turns(lambda: find(problem, search)[:2], frozen, is_crowded)
    root = differentiable_root(problem, state.best_point, result.converged)
    moves = derivative_of(problem.model.box.from_unit(root))
    return dataclasses.replace(result, vector=result.vector + moves)
