"""The point estimate."""

import dataclasses

import jax
from jax.sharding import Mesh

from rankest_jax import optimizers, ranks
from rankest_jax._arrays import is_traced
from rankest_jax._autodiff import derivative_of, frozen, not_differentiable
from rankest_jax._batching import in_turns
from rankest_jax._types import ArrayLike, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._implicit import differentiable_root
from rankest_jax.inference._metering import metered_search
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.inference._results import MESSAGES, Estimate, Status
from rankest_jax.inference._search import Search, find, problem_objective
from rankest_jax.model import Model
from rankest_jax.optimizers import Objective, Optimizer
from rankest_jax.optimizers._gauss_newton import GaussNewton
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference


def estimate(
    key: Key,
    model: Model,
    data: ArrayLike,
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
    key: Key,
    model: Model,
    data: ArrayLike,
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


def refusing_false_gradient[Result: Estimate](result: Result) -> Result:
    # Waiting in this way lets Ctrl-C through, which converting the array does not.
    if not is_traced(result.status) and jax.block_until_ready(result.status) == Status.NO_GRADIENT:
        raise ValueError(MESSAGES[Status.NO_GRADIENT])
    return result


@jax.jit
def _estimate(request: Request, search: Search) -> Estimate:
    def work() -> tuple[Estimate, optimizers.State]:
        return find(Problem(request, Problem(request).noise()), search)[:2]

    by_roots = isinstance(search.optimizer, GaussNewton)
    guard = frozen if by_roots else not_differentiable
    result, state = in_turns(work, guard, request.search_points <= 1)
    if not by_roots:
        return result
    root = differentiable_root(Problem(request), state.best_point, result.converged)
    moves = derivative_of(request.model.box.from_unit(root))
    return dataclasses.replace(result, vector=result.vector + moves)
