"""Refusing bad input before anything is compiled. Traced values are marked later instead."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from rankest_jax import references
from rankest_jax._arrays import (
    MAX_HELD_VALUES,
    as_count,
    as_floats,
    check_size,
    gathered,
    is_traced,
)
from rankest_jax._sharding import as_mesh
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference

Derived = tuple[tuple[str, Callable[[Theta], Any]], ...]

MAX_M = 10**6
# A larger m gives a steadier threshold, so data of few numbers gets about so many in all.
_FEWEST_M, _MOST_M, _CHEAP_VALUES = 200, 1000, 10_000


def check_model(model: Any, theta: Any = None) -> Model:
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


def check_reference(reference: Any) -> Reference:
    if reference is None:
        return references.simulated_score()
    if not isinstance(reference, Reference):
        raise TypeError(
            "reference must be made by references.simulated_score(), references.mmd(), "
            f"references.score(log_likelihood) or references.custom(statistic); got {reference!r}."
        )
    return reference


def check_mesh(model: Model, mesh: Any) -> Mesh | None:
    """None for a Python simulator, whose runs no device makes."""
    mesh = as_mesh(mesh)
    return None if model.is_python else mesh


def check_tau(tau: Any) -> Any:
    if not (tau is None or callable(tau)):
        raise TypeError(f"tau must be a function of (z, y), such as ranks.tau_linear; got {tau!r}.")
    return tau


def check_progress(progress: Any) -> None:
    if not (progress is None or isinstance(progress, bool)):
        raise TypeError(f"progress must be True, False or None; got {progress!r}.")


def check_data(data: Any) -> Any:
    check_size(getattr(data, "shape", ()), MAX_HELD_VALUES, "The data", "Fit a random part of it.")
    data = as_floats(gathered(data), "data")
    if not data.size:
        raise ValueError(f"data is empty: its shape is {data.shape}.")
    if not is_traced(data) and not (finite := np.isfinite(np.asarray(data))).all():
        raise ValueError(
            f"data has a missing or infinite value at index {np.argwhere(~finite)[0].tolist()}. "
            "Drop it, and drop the same cell in the simulator."
        )
    return data


def check_theta(model: Model, theta: Any, what: str = "theta") -> Any:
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
    allowed = model.constraint is None or model.allows(vector)
    if not is_traced(allowed) and not allowed:
        raise ValueError(f"{what} = {theta} does not meet the model's constraint.")
    return vector


def check_derived(model: Model, derived: Any) -> Derived:
    if derived is None:
        return ()
    if not (isinstance(derived, Mapping) and all(map(callable, derived.values()))):
        raise TypeError(
            f"derived must be a dict from names to functions of theta; got {derived!r}."
        )
    layout = model.box.layout
    for name, function in derived.items():
        if name in layout.names:
            raise ValueError(f"derived has {name!r}, which names a parameter. Choose another name.")
        shape = jax.eval_shape(
            lambda theta, f=function: jnp.asarray(f(theta)), layout.unflatten(model.stand_in)
        ).shape
        if shape:
            raise ValueError(f"derived[{name!r}] must give one number; got shape {shape}.")
    return tuple(derived.items())


def like_simulations(model: Model, data: jax.Array) -> jax.Array:
    """The data with the shape and the rounding of a simulated data set."""
    simulated = model.output_type()
    lengths = [[size for size in array.shape if size != 1] for array in (data, simulated)]
    if lengths[0] != lengths[1]:
        raise ValueError(
            f"data has shape {data.shape}, but the simulator returns {simulated.shape}. "
            "It must return one whole data set, shaped like the data."
        )
    if jnp.issubdtype(simulated.dtype, jnp.floating):
        data = data.astype(simulated.dtype)
    working = jax.eval_shape(lambda sample: as_floats(sample, "The simulator's output"), simulated)
    return data.reshape(simulated.shape).astype(working.dtype)
