"""The verbs at a single θ."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from rankest_jax import ranks
from rankest_jax._arrays import check_size
from rankest_jax._autodiff import frozen
from rankest_jax._batching import in_turns
from rankest_jax._keys import as_key
from rankest_jax._sharding import shared
from rankest_jax._types import ArrayLike, Key, stored_as
from rankest_jax.inference import _checks
from rankest_jax.inference._metering import metered
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference
from rankest_jax.sampling import Streams, draw

_MAX_SAMPLED_VALUES = 2**30


@metered
def rank(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta,
    *,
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
    request = Request.of(key, model, data, theta, m, reference, batch_size, mesh)
    return _rank_and_pvalue(request, _checks.check_theta(request.model, theta))[0]


@metered
def pvalue(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta,
    *,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """The exact p-value (m − rank + 1)/m of the hypothesis that θ is true. Arguments as in `rank`.

    It is NaN where `rank` is 0.
    """
    request = Request.of(key, model, data, theta, m, reference, batch_size, mesh)
    return _rank_and_pvalue(request, _checks.check_theta(request.model, theta))[1]


@metered
def reference_values(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta,
    *,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> jax.Array:
    """The m reference variables Z, the observed one first. Arguments as in `rank`.

    A Z that is not finite is +∞. A slot whose simulation never succeeded is NaN.
    """
    request = Request.of(key, model, data, theta, m, reference, batch_size, mesh)
    return _reference_values(request, _checks.check_theta(request.model, theta))


@metered
def smoothed_rank(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta,
    *,
    tau: ranks.Tau | None = None,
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
    request = Request.of(key, model, data, theta, m, reference, batch_size, mesh)
    return _smoothed_rank(
        request, _checks.check_theta(request.model, theta), _checks.check_tau(tau)
    )


@stored_as("rankest_jax")
class Samples(NamedTuple):
    """`alternatives` and `extras`, each a stack of data sets."""

    alternatives: jax.Array
    """The m − 1 data sets of slots 1 to m − 1."""
    extras: jax.Array
    """The m extra samples. Slot i is paired with `extras[i]`, and the data with `extras[0]`."""


@metered
def sample(
    key: Key, model: Model, theta: Theta, *, m: int | None = None, mesh: Mesh | None = None
) -> Samples:
    """The data sets that the other verbs simulate from `key`. One that never succeeded is NaN."""
    model = _checks.check_model(model, theta)
    key, vector = as_key(key), _checks.check_theta(model, theta)
    m = _checks.check_m(m, model.output.sample.size if m is None else 1)
    return _sample(key, model.unprobed(), vector, m, _checks.check_mesh(model, mesh))


@jax.jit
def _rank_and_pvalue(request: Request, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    def of(data: jax.Array) -> tuple[jax.Array, jax.Array]:
        problem = Problem(dataclasses.replace(request, data=data))
        slots, sound = problem.slots(vector), problem.is_sound(vector)
        rank, pvalue = problem.rank(slots), problem.pvalue(slots)
        return jnp.where(sound, rank, 0), jnp.where(sound, pvalue, jnp.nan)

    return in_turns(of, frozen, request.points_per_batch <= 1, request.data)


@jax.jit
def _reference_values(request: Request, vector: jax.Array) -> jax.Array:
    problem = Problem(request)
    slots = problem.slots(vector)
    return jnp.where(problem.is_sound(vector) & slots.valid, slots.values, jnp.nan)


@jax.jit
def _smoothed_rank(request: Request, vector: jax.Array, tau: ranks.Tau | None) -> jax.Array:
    problem = Problem(request)
    # Multiplying marks the gradient too, where `where` would leave a plausible zero.
    return problem.smoothed_rank(vector, tau) * jnp.where(problem.is_sound(vector), 1, jnp.nan)


@jax.jit(static_argnames=("m", "mesh"))
def _sample(key: Key, model: Model, vector: jax.Array, m: int, mesh: Mesh | None) -> Samples:
    shape = (2 * m, *model.output.sample.shape)
    check_size(shape, _MAX_SAMPLED_VALUES, "The samples", "Use a smaller m.")
    theta, allowed = model.safe_theta(vector)
    keys = Streams.of(key).slot_keys(m)[:, :2]
    runs, succeeded, _ = shared(functools.partial(draw, model, theta), keys, mesh)
    runs = jax.vmap(jax.vmap(jnp.where, (0, 0, None)), (0, 0, None))(
        succeeded & allowed, runs, jnp.nan
    )
    runs = model.output.restored(runs)
    return Samples(runs[1:, 0], runs[:, 1])
