"""The checked arguments that all verbs share."""

import dataclasses
from typing import Any

import jax
from jax.sharding import Mesh

from rankest_jax import _blocking
from rankest_jax._arrays import as_count, is_traced
from rankest_jax._keys import as_key
from rankest_jax._types import ArrayLike, Key
from rankest_jax.inference import _checks
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference
from rankest_jax.references._simulated_score import SimulatedScore
from rankest_jax.sampling import runs_per_unit


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Request:
    """What crosses into compiled code."""

    key: Key
    model: Model
    data: ArrayLike
    reference: Reference
    m: int = jax.tree.static()
    batch_size: int | None = jax.tree.static()
    mesh: Mesh | None = jax.tree.static()

    @classmethod
    def of(
        cls,
        key: Any,
        model: Any,
        data: ArrayLike,
        theta: Theta = None,
        m: Any = None,
        reference: Any = None,
        batch_size: Any = None,
        mesh: Any = None,
    ) -> Request:
        """A model without bounds takes the form of its parameters from `theta`."""
        key, model = as_key(key), _checks.check_model(model, theta)
        data, reference = _checks.check_data(model, data), _checks.check_reference(model, reference)
        # The data may be tied to one device, and all of them need it.
        if (mesh := _checks.check_mesh(model, mesh)) and not is_traced(data):
            data = jax.device_get(data)
        return cls(
            key,
            model if reference.uses_structure else model.unprobed(),
            data,
            reference,
            _checks.check_m(m, data.size),
            None if batch_size is None else as_count(batch_size, "batch_size"),
            mesh,
        )

    @property
    def is_score(self) -> bool:
        return isinstance(self.reference, SimulatedScore)

    @property
    def runs_per_batch(self) -> int:
        if self.batch_size:
            return self.batch_size
        blocking, size = _blocking.for_device(), self.data.size
        # Each batch of a Python simulator is a call back, and the most that its workers can share.
        if self.model.is_python or not self.reference.uses_structure:
            return max(blocking.simulated_values // (size * (1 + self.reference.paired)), 1)
        limit = max(min(blocking.summarised_values // size, blocking.summarised_runs), 1)
        return min(limit, runs_per_unit(size)) if limit <= 100 else limit

    @property
    def points_per_batch(self) -> int:
        """How many values of θ to rank at one time."""
        return self.runs_per_batch // self.m

    @property
    def search_points(self) -> int:
        return min(self.points_per_batch, _blocking.for_device().search_points)

    def on_one_device(self) -> Request:
        """For work inside a job that is itself shared out."""
        return dataclasses.replace(self, mesh=None)
