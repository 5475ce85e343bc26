"""The verbs at a single θ."""

import jax
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._backend.autodiff import frozen, in_turns
from rankest_jax._backend.inputs import check_size
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array, Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.results.samples import Samples
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.streams import Stream

_MAX_SAMPLED_VALUES = 2**30


def rank(
    key: Key,
    model: Model,
    data: Data,
    theta: Theta,
    *,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """The rank of the data among m − 1 data sets simulated at θ: uniform on 1..m at the true θ.

    Under `jit` or `vmap`, data that is not finite and a θ that is not allowed give 0.

    Args:
        key: A JAX random key. One key gives the same simulations at every θ and in every verb.
        model: The simulator and its bounds.
        data: One data set, shaped like the simulator's output.
        theta: A dict by name.
        missing: With "drop", cells that are NaN or masked in the data are left out of every run.
            That is right if gaps arise whatever the values are.
        m: The number of data sets that are ranked, the observed one included. The default is 200,
            and rises to 1,000 for data of very few numbers.
        reference: What they are ranked by. The default is `references.simulated_score()`.
        batch_size: How many slots are simulated at one time. It changes speed and memory, and
            results only by rounding.
        mesh: A `jax.sharding.Mesh`, whose devices share the simulations. It too changes results
            only by rounding. A Python simulator has no use for it: give that an `executor`.

    >>> from rankest_jax import models
    >>> model, key = models.normal(50), jax.random.key(0)
    >>> data = model.simulate(key, {"mu": -4.0, "sigma": 3.0})
    >>> print(rank(key, model, data, {"mu": 4.0, "sigma": 3.0}))
    200
    """
    problem = _checks.problem_of(key, model, data, theta, m, reference, batch_size, mesh, missing)
    return call(_rank_and_pvalue, problem, (), _checks.check_theta(problem.model, theta))[0]


def pvalue(
    key: Key,
    model: Model,
    data: Data,
    theta: Theta,
    *,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """The exact p-value (m − rank + 1)/m of the hypothesis that θ is true. Arguments as in `rank`.

    It is NaN where `rank` is 0.
    """
    problem = _checks.problem_of(key, model, data, theta, m, reference, batch_size, mesh, missing)
    return call(_rank_and_pvalue, problem, (), _checks.check_theta(problem.model, theta))[1]


def reference_values(
    key: Key,
    model: Model,
    data: Data,
    theta: Theta,
    *,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """The m reference variables Z, the observed one first. Arguments as in `rank`.

    A Z that is not finite is +∞. A slot whose simulation never succeeded is NaN.
    """
    problem = _checks.problem_of(key, model, data, theta, m, reference, batch_size, mesh, missing)
    return call(_reference_values, problem, (), _checks.check_theta(problem.model, theta))


def smoothed_rank(
    key: Key,
    model: Model,
    data: Data,
    theta: Theta,
    *,
    tau: ranks.Tau | None = None,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """rank/m made continuous: see `ranks.smoothed_rank`. Other arguments as in `rank`.

    It is differentiable in θ, the data and the model's `args`, with the key held fixed. For a
    simulator that jumps as θ moves, such as one that draws counts, that derivative misses the jumps
    and is no guide to θ.
    """
    problem = _checks.problem_of(key, model, data, theta, m, reference, batch_size, mesh, missing)
    vector = _checks.check_theta(problem.model, theta)
    return call(_smoothed_rank, problem, (), vector, _checks.check_tau(tau))


def sample(
    key: Key, model: Model, theta: Theta, *, m: int | None = None, mesh: Mesh | None = None
) -> Samples:
    """The data sets that the other verbs simulate from `key`. One that never succeeded is NaN."""
    model = _checks.check_model(model, theta)
    m = _checks.check_m(m, model)
    check_size(
        (2 * m, *model.output.sample.shape), _MAX_SAMPLED_VALUES, "The samples", "Use a smaller m."
    )
    problem = _checks.problem_of(key, model, _checks.NO_DATA, theta, m, None, None, mesh)
    return call(_sample, problem, (), _checks.check_theta(model, theta))


def _rank_and_pvalue(tests: Tests, vector: Array) -> tuple[Array, Array]:
    def of(data: Array) -> tuple[Array, Array]:
        own = tests.with_data(data)
        slots, sound = own.slots(vector[None]), own.is_sound(vector)
        return xp.where(sound, own.rank(slots)[0], 0), xp.where(sound, own.pvalue(slots)[0], xp.nan)

    return in_turns(of, frozen, tests.problem.data)


def _reference_values(tests: Tests, vector: Array) -> Array:
    slots = tests.slots(vector[None])
    return xp.where(tests.is_sound(vector) & slots.valid, slots.values, xp.nan)[0]


def _smoothed_rank(tests: Tests, vector: Array, tau: ranks.Tau | None) -> Array:
    # Multiplying marks the gradient too, where `where` would leave a plausible zero.
    return tests.smoothed_rank(vector[None], tau)[0] * xp.where(tests.is_sound(vector), 1, xp.nan)


def _sample(tests: Tests, vector: Array) -> Samples:
    indices = xp.arange(tests.m)
    numbers = xp.append(Stream.ALTERNATIVES.numbers(indices[1:]), Stream.PARTNERS.numbers(indices))
    samples, succeeded, _ = tests.runs.draw(numbers, vector[None])
    runs = xp.split(select(succeeded, samples, xp.nan), [tests.m - 1])
    return Samples(*map(tests.model.output.restored, runs))
