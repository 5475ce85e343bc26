"""Refusing bad input before anything is compiled. Traced values are marked later instead."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from rankest_jax import optimizers, references
from rankest_jax._backend.inputs import (
    MAX_HELD_VALUES,
    as_count,
    check_size,
    gathered,
    is_traced,
)
from rankest_jax._backend.keys import as_words
from rankest_jax._backend.namespace import on_host
from rankest_jax._backend.sharding import as_mesh
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array, ArrayLike, Key
from rankest_jax.optimizers._gauss_newton import NEEDS_LINEARISATION
from rankest_jax.references import Reference
from rankest_jax.references._reference import one_number
from rankest_jax.references._tests import Problem
from rankest_jax.search.estimate import Search
from rankest_jax.search.targets import Derived
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.parameters import Theta

MAX_M = 10**6
MAX_SEARCHED_PARAMETERS, MAX_LOCAL_PARAMETERS = 50, 1000
# A larger m gives a steadier threshold, so data of few numbers gets about so many in all.
_FEWEST_M, _MOST_M, _CHEAP_VALUES = 200, 1000, 10_000


def problem_of(
    key: Key,
    model: Model,
    data: ArrayLike,
    theta: Theta = None,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> Problem:
    """A model without bounds takes the form of its parameters from `theta`."""
    words, model = as_words(key), check_model(model, theta)
    data, reference = check_data(model, data), check_reference(model, reference)
    # The data may be tied to one device, and all of them need it.
    if (mesh := check_mesh(model, mesh)) and not is_traced(data):
        data = jax.device_get(data)
    batch_size = None if batch_size is None else as_count(batch_size, "batch_size")
    return Problem(words, model, data, reference, check_m(m, data.size), batch_size, mesh)


def search_of(problem: Problem, init: Theta, optimizer: Any, tau: Any) -> Search:
    model, is_score = problem.model, problem.is_score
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
    if not isinstance(optimizer, optimizers.Optimizer):
        raise TypeError(
            "optimizer must be made by optimizers.gauss_newton(), optimizers.spsa(), "
            "optimizers.kiefer_wolfowitz() or optimizers.gradient(optax_optimizer); "
            f"got {optimizer!r}."
        )
    start = None if init is None else check_theta(model, init, "init")
    search = Search(start, check_tau(tau), optimizer)
    if search.is_by_roots and not is_score:
        raise ValueError(NEEDS_LINEARISATION)
    return search


def check_searchable(model: Model, is_local: bool) -> None:
    if model.box.size > (MAX_LOCAL_PARAMETERS if is_local else MAX_SEARCHED_PARAMETERS):
        raise ValueError(
            f"The model has {model.box.size} parameters. A search takes at most "
            f"{MAX_SEARCHED_PARAMETERS}, or {MAX_LOCAL_PARAMETERS:,} in estimate with init= and a "
            "reference such as references.mmd(). Minimise smoothed_rank in your own optax loop."
        )


def check_model(model: Any, theta: Theta = None) -> Model:
    """`model`, which takes the form of its parameters from `theta` if it has no bounds."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, as in Model(simulate, bounds); got {model!r}.")
    return model.for_theta(theta)


def check_m(m: Any, size: int) -> int:
    """`m`, or the default for data of `size` numbers."""
    if m is None:
        return min(max(_CHEAP_VALUES // size // 100 * 100, _FEWEST_M), _MOST_M)
    if (m := as_count(m, "m", least=2)) > MAX_M:
        raise ValueError(f"m may be at most {MAX_M:,}; got {m:,}.")
    return m


def check_reference(model: Model, reference: Any) -> Reference:
    """`reference`, with the user's functions in it traced as they are now."""
    if reference is None:
        return references.simulated_score()
    if not isinstance(reference, Reference):
        raise TypeError(
            "reference must be made by references.simulated_score(), references.mmd(), "
            f"references.score(log_likelihood) or references.custom(statistic); got {reference!r}."
        )
    return reference.traced(model)


def check_mesh(model: Model, mesh: Any) -> Mesh | None:
    """None for a Python simulator, whose runs no device makes."""
    mesh = as_mesh(mesh)
    return None if model.python_simulator else mesh


def check_tau(tau: Any) -> Traced | None:
    if not (tau is None or callable(tau)):
        raise TypeError(f"tau must be a function of (z, y), such as ranks.tau_linear; got {tau!r}.")
    return tau and Traced.of(tau, *np.ones(2), source=tau)


def check_progress(progress: Any) -> None:
    if not (progress is None or isinstance(progress, bool)):
        raise TypeError(f"progress must be True, False or None; got {progress!r}.")


def check_data(model: Model, data: ArrayLike) -> Array:
    """The data as a sample of `model`."""
    check_size(getattr(data, "shape", ()), MAX_HELD_VALUES, "The data", "Fit a random part of it.")
    return model.output.observed(gathered(data))


def check_theta(model: Model, theta: Theta, what: str = "theta") -> Any:
    """θ as a flat vector."""
    box = model.box
    vector = box.layout.flatten(theta, what)
    if is_traced((vector, box)):
        return vector
    if not (inside := np.asarray(box.holds(vector))).all():
        j = inside.argmin()
        raise ValueError(
            f"{what} has {box.layout.labels[j]} = {vector[j]:g}, outside its bounds "
            f"({box.low[j]:g}, {box.high[j]:g}). Move it inside, or widen the bounds."
        )
    with on_host(), jax.core.eval_context():
        allowed = is_traced(model.constraint) or model.allows(vector)
    if not allowed:
        raise ValueError(f"{what} = {theta} does not meet the model's constraint.")
    return vector


def check_derived(model: Model, derived: Any) -> Derived:
    if derived is None:
        return Derived()
    if not (isinstance(derived, Mapping) and all(map(callable, derived.values()))):
        raise TypeError(
            f"derived must be a dict from names to functions of theta; got {derived!r}."
        )
    layout = model.box.layout
    for name in derived.keys() & layout.names:
        raise ValueError(f"derived has {name!r}, which names a parameter. Choose another name.")

    def traced(name: str, function: Callable[[Theta], Any]) -> Traced:
        def value(theta: Theta) -> jax.Array:
            return one_number(function(theta), f"derived[{name!r}]")

        return Traced.of(value, layout.example, source=function)

    return Derived(tuple(traced(*item) for item in derived.items()), tuple(derived))
