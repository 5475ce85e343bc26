"""The point estimate: search the box, then minimise the smoothed rank."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from rankest_jax import optimizers, ranks
from rankest_jax._arrays import is_traced
from rankest_jax._autodiff import not_differentiable
from rankest_jax.inference import _checks
from rankest_jax.inference._problem import Problem, Request, Slots
from rankest_jax.inference._results import MESSAGES, Estimate, Status, Trace
from rankest_jax.inference._scan import scan_box
from rankest_jax.inference._smoothness import has_true_slope
from rankest_jax.model import Model
from rankest_jax.optimizers import Objective, Optimizer, Path
from rankest_jax.optimizers._gradient import Gradient
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference

ResultT = TypeVar("ResultT", bound=Estimate)

MAX_SEARCHED_PARAMETERS = 50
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
) -> Estimate:
    """The θ that minimises the smoothed rank of the data, with the key held fixed.

    Args:
        init: Where the optimiser starts. By default a search of the whole box decides.
        optimizer: One from `optimizers`. The default is Kiefer-Wolfowitz for one parameter and
            SPSA for more.
        tau: As in `ranks.smoothed_rank`.
        key, model, data, m, reference, batch_size: As in `rank`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(500), jax.random.key(0)
    >>> result = estimate(key, model, model.simulate(key, {"rate": 2.0}))
    >>> print(result.ok, abs(result.theta["rate"] - 2) < 0.5)
    True True
    """
    request = Request.of(key, model, data, reference, m, batch_size)
    return refusing_false_gradient(_estimate(request, Search.of(model, init, optimizer, tau)))


def objective(
    key: jax.Array,
    model: Model,
    data: Any,
    *,
    tau: ranks.Tau | None = None,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
) -> Objective:
    """What `estimate` minimises, for your own loop over an optimiser's `init` and `step`.

    Its points lie in the unit cube: `model.to_unit` and `model.from_unit` convert.
    """
    request = Request.of(key, model, data, reference, m, batch_size)
    return Problem(request).objective(_checks.check_tau(tau))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Search:
    """The checked options of a search."""

    init: Any
    optimizer: Optimizer = dataclasses.field(metadata={"static": True})
    tau: ranks.Tau | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, model: Model, init: Any, optimizer: Any, tau: Any) -> "Search":
        if model.box.size > MAX_SEARCHED_PARAMETERS:
            raise ValueError(
                f"A search takes at most {MAX_SEARCHED_PARAMETERS} parameters, and the model has "
                f"{model.box.size}. Minimise smoothed_rank in an optax loop of your own."
            )
        if optimizer is None:
            optimizer = optimizers.kiefer_wolfowitz() if model.box.size == 1 else optimizers.spsa()
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "optimizer must be made by optimizers.spsa(), optimizers.kiefer_wolfowitz() or "
                f"optimizers.gradient(optax_optimizer); got {optimizer!r}."
            )
        start = None if init is None else _checks.check_theta(model, init, "init")
        return cls(start, optimizer, _checks.check_tau(tau))


class Found(NamedTuple):
    """An estimate, with what a search for the region's edges can reuse."""

    estimate: Estimate
    state: optimizers.State
    slots: Slots
    tried: Path


def find(problem: Problem, search: Search) -> Found:
    box, smoothed = problem.model.box, problem.objective(search.tau)
    if search.init is None:
        scanned, sound = scan_box(problem, smoothed), problem.data_is_finite
        start = scanned.points[scanned.values.argmin()]
    else:
        scanned, sound = Path(jnp.zeros((0, box.size)), jnp.zeros(0)), problem.is_sound(search.init)
        start = box.to_unit(search.init)
    state, path = optimizers.minimize(problem.streams.optimizer, search.optimizer, smoothed, start)

    vector = box.from_unit(state.best_point)
    slots = problem.slots(vector)
    pvalue, found = problem.pvalue(slots), sound & jnp.isfinite(state.best_value)
    # The slack keeps a p-value that equals the threshold below it after rounding.
    rejected = found & (pvalue <= max(_REJECTION_LEVEL, 1 / problem.m) * (1 + 1e-5))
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
    estimate = Estimate(
        vector=vector + blank,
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
        layout=box.layout,
        m=problem.m,
    )
    tried = jax.tree.map(lambda *parts: jnp.concatenate(parts), scanned, path)
    return Found(estimate, state, slots, tried)


def refusing_false_gradient(result: ResultT) -> ResultT:
    if not is_traced(result.status) and int(result.status) == Status.NO_GRADIENT:
        raise ValueError(MESSAGES[Status.NO_GRADIENT])
    return result


@jax.jit
def _estimate(request: Request, search: Search) -> Estimate:
    request, search = not_differentiable((request, search))
    return find(Problem(request), search).estimate
