"""The point estimate."""

import dataclasses

from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._backend.autodiff import derivative_of, frozen, in_turns, not_differentiable
from rankest_jax._backend.namespace import is_on_host
from rankest_jax._backend.types import Array, Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call_search
from rankest_jax.inference._status import judged, refusing_false_answers
from rankest_jax.optimizers import Objective, Optimizer
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.results.estimate import Estimate
from rankest_jax.search import descent
from rankest_jax.search.estimate import Search, find
from rankest_jax.search.implicit import differentiable_root
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model


def estimate(
    key: Key,
    model: Model,
    data: Data,
    *,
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
) -> Estimate:
    """The θ that minimises the smoothed rank of the data, with the key held fixed.

    With the default reference and optimiser that is a root of the simulated score, and `.theta` is
    differentiable in the data and in the model's `args`.

    Args:
        init: Where the optimiser starts. By default a scan of the whole box decides. Infinite
            bounds need it, and so does `bounds=None`, where it may be any pytree.
        optimizer: One from `optimizers`. The default is Gauss-Newton for the simulated score. For
            other references it is Kiefer-Wolfowitz for one parameter and SPSA for more.
        tau: As in `ranks.smoothed_rank`.
        max_simulations: A hard budget of runs. When it is spent the result is the best θ so far,
            with the status `OUT_OF_BUDGET`.
        progress: Whether to show a bar, which counts runs. By default it shows on long work, and
            never under `jit`.
        key, model, data, missing, m, reference, batch_size, mesh: As in `rank`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(500), jax.random.key(0)
    >>> result = estimate(key, model, model.simulate(key, {"rate": 2.0}))
    >>> print(result.ok, abs(result.theta["rate"] - 2) < 0.5)
    True True
    """
    problem = _checks.problem_of(key, model, data, init, m, reference, batch_size, mesh, missing)
    search = _checks.search_of(problem, init, optimizer, tau)
    return refusing_false_answers(
        call_search(
            _estimate, problem, (), search, max_simulations=max_simulations, progress=progress
        )
    )


def objective(
    key: Key,
    model: Model,
    data: Data,
    *,
    tau: ranks.Tau | None = None,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> Objective:
    """What `estimate` minimises, for your own loop over an optimiser's `init` and `step`.

    Its points lie in the unit cube: `model.to_unit` and `model.from_unit` convert.
    """
    problem = _checks.problem_of(key, model, data, None, m, reference, batch_size, mesh, missing)
    return descent.objective(problem, _checks.check_tau(tau))


def _estimate(tests: Tests, search: Search) -> Estimate:
    def work() -> tuple[Estimate, Array]:
        found = find(tests, search)
        return judged(tests, search, found), found.optimum.point

    coding = tests.model.box.coding
    is_root = search.is_by_roots and not coding.integers.any()
    result, point = in_turns(work, frozen if is_root else not_differentiable)
    if is_on_host() or not is_root:
        return result
    root = differentiable_root(tests.problem, point, result.converged)
    change = derivative_of(coding.all_entries(tests.space.vector(root)))
    return dataclasses.replace(result, vector=result.vector + change)
