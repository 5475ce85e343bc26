"""Intervals for what has not been observed yet."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh

from rankest_jax._backend.autodiff import in_turns, not_differentiable
from rankest_jax._backend.inputs import MAX_HELD_VALUES, check_size
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Data, Key
from rankest_jax.inference import _checks
from rankest_jax.inference._calls import call
from rankest_jax.inference._status import judged, refusing_false_answers
from rankest_jax.ranks import check_level
from rankest_jax.references import Reference
from rankest_jax.references._tests import Tests
from rankest_jax.results.prediction import Prediction
from rankest_jax.search.estimate import Search, find
from rankest_jax.search.plausible import COUNT, plausible_vectors
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream

# So many futures are drawn at each θ, unless they would hold more than so many numbers.
_FUTURES, _VALUES = 10, 2**22


def predict(
    key: Key,
    model: Model,
    data: Data,
    quantity: Callable[..., Any],
    *,
    level: float = 0.95,
    init: Theta | None = None,
    missing: str = "refuse",
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> Prediction:
    """An interval for a future value, or for each entry of an array, allowing for the error in θ.

    Its coverage is near `level`, but unlike that of `fit` it is not guaranteed.

    Args:
        quantity: `quantity(key, theta)` simulates the future, as an array or a pytree of them. With
            a model from `Model.from_numpy` it takes an `rng` and one θ. If it ignores the key, as a
            mean curve does, the interval shows the error in θ alone.
        reference: `references.simulated_score`, with features of your own.
        key, model, data, init, missing, m, batch_size, mesh: As in `estimate`.

    >>> from rankest_jax import models
    >>> model, key = models.exponential(100), jax.random.key(0)
    >>> data = model.simulate(key, {"rate": 2.0})
    >>> next_one = predict(key, model, data, lambda k, t: jax.random.exponential(k) / t["rate"])
    >>> print(next_one.low < 0.03, 1.3 < next_one.high < 2.6)
    True True
    """
    problem = _checks.problem_of(key, model, data, init, m, reference, batch_size, mesh, missing)
    if not problem.is_score:
        raise ValueError(
            "predict needs references.simulated_score(), the default. Leave yours out."
        )
    if not callable(quantity):
        raise TypeError(f"quantity must be a function of (key, theta); got {quantity!r}.")
    search = _checks.search_of(problem, init, None, None)
    future = problem.model.of_quantity(quantity)
    if any(part.is_ragged or part.is_complex for part in future.output.parts):
        raise TypeError(
            "quantity must give real arrays of a fixed shape, such as a Ragged's length."
        )
    check_size(
        (COUNT, future.output.sample.size), MAX_HELD_VALUES, "The futures", "Predict fewer values."
    )
    result = call(_predict, problem, (check_level(level),), search, future)
    refusing_false_answers(result.estimate)
    return result


def _predict(tests: Tests, level: float, search: Search, future: Model) -> Prediction:
    def work() -> Prediction:
        found = find(tests, search)
        estimate, runs = judged(tests, search, found), Runs(future, tests.runs.words)
        centre = xp.where(found.optimum.is_found, found.optimum.point, sum(tests.space.box) / 2)
        each = min(max(_VALUES // (COUNT * runs.sample.size), 1), _FUTURES)
        numbers = Stream.FUTURES.numbers(np.arange(COUNT * each).reshape(COUNT, each))
        samples, succeeded, _ = runs.draw(numbers, plausible_vectors(tests, centre)[:, None])
        ordered = xp.sort(
            select(succeeded, samples, xp.nan).reshape(-1, *runs.sample.shape), axis=0
        )
        places = xp.round(np.array([1 - level, 1, 1 + level]) / 2 * (succeeded.sum() - 1))
        quantiles = ordered[places.astype(int)] + 0 * estimate.vector[0]
        low, median, high = map(future.output.restored, quantiles)
        return Prediction(low, median, high, estimate, level)

    return in_turns(work, not_differentiable)
