"""The data among its alternatives, as a function of θ with the keys held fixed."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax import _blocking, ranks
from rankest_jax._arrays import all_finite, as_count, as_key
from rankest_jax._autodiff import derivative_of, frozen
from rankest_jax.inference import _checks
from rankest_jax.model import Model
from rankest_jax.optimizers import Objective
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference
from rankest_jax.sampling import Pilot, Streams, draw


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Request:
    """The checked arguments that all verbs share. It is what crosses into compiled code."""

    key: jax.Array
    model: Model
    data: Any
    reference: Reference
    m: int = dataclasses.field(metadata={"static": True})
    batch_size: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, key: Any, model: Any, data: Any, reference: Any, m: Any, batch: Any) -> "Request":
        return cls(
            as_key(key),
            _checks.check_model(model),
            _checks.check_data(data),
            _checks.check_reference(reference, model),
            _checks.check_m(m),
            None if batch is None else as_count(batch, "batch_size"),
        )


class Slots(NamedTuple):
    """The reference variables at one θ, the observed one first."""

    values: jax.Array
    valid: jax.Array
    """False where no simulation succeeded, and at every alternative if θ is not allowed."""


class Problem:
    """Built inside compiled code, once for any number of θ. Methods take θ as a flat vector."""

    def __init__(self, request: Request) -> None:
        self.model, self.reference, self.m = request.model, request.reference, request.m
        data = _checks.like_simulations(self.model, request.data)
        self.data_is_finite = all_finite(data)
        self.data = jnp.where(self.data_is_finite, data, 0)
        self.streams = Streams.of(request.key)
        self.slot_keys = self.streams.slot_keys(self.m)
        sample = jax.ShapeDtypeStruct(data.shape, data.dtype)
        pilot_keys = jax.random.split(self.streams.pilot, self.reference.pilot_runs(sample))
        self._pilot = Pilot(self.model, pilot_keys, sample)
        # Rounding can depend on a data set's place in a batch. The observed one takes a random
        # place, so that not even rounding can single it out.
        shift = (jax.random.bits(self.streams.order, dtype="uint32") % self.m).astype(int)
        self._order, self._places = ((jnp.arange(self.m) + s) % self.m for s in (shift, -shift))

        per_slot = data.size * (2 if self.reference.paired else 1)
        self._batch_size = request.batch_size or _blocking.for_device().simulated_values // per_slot
        self.points_per_batch = self._batch_size // self.m
        self.search_points = min(self.points_per_batch, _blocking.for_device().search_points)
        # A search calls these from several places; this way they are traced once.
        self.slots = jax.jit(self._slots)
        self.smoothed_rank = jax.jit(self._smoothed_rank, static_argnums=1)

    def is_sound(self, vector: jax.Array) -> jax.Array:
        """Whether the input would have passed the checks, had it not been traced."""
        return self.data_is_finite & self.model.allows(vector)

    def _slots(self, vector: jax.Array) -> Slots:
        theta, allowed = self.model.safe_theta(vector)
        return self._all_slots(self._inputs(theta), allowed)

    def rank(self, slots: Slots) -> jax.Array:
        return ranks.rank(self.streams.ties, slots.values, valid=slots.valid)

    def pvalue(self, slots: Slots) -> jax.Array:
        return ranks.pvalue(self.streams.ties, slots.values, valid=slots.valid)

    def _smoothed_rank(self, vector: jax.Array, tau: ranks.Tau | None) -> jax.Array:
        theta, allowed = self.model.safe_theta(vector)
        inputs = self._inputs(theta)
        values, valid = frozen(self._all_slots(frozen(inputs), allowed))
        place = ranks.locate(values, self.reference.signed, valid)
        # Only these few slots move the result, so only they are differentiated.
        smooth = jnp.isfinite(values[place.slots])
        again = self._values(inputs, jnp.where(smooth, place.slots, 0))[0]
        slopes = derivative_of(jnp.where(smooth, again, 0))
        return ranks.interpolate(values[place.slots] + slopes, place, tau)

    def objective(self, tau: ranks.Tau | None) -> Objective:
        """The smoothed rank on the unit cube."""
        box = self.model.box
        return Objective(
            value=lambda point: self.smoothed_rank(box.from_unit(point), tau),
            feasible=lambda point: self.model.allows(box.from_unit(point)),
            tolerance=0.01 / self.m,
            batch_size=self.search_points,
        )

    def _inputs(self, theta: Theta) -> Any:
        """Everything that a derivative can flow from."""
        context = self.reference.prepare(theta, self._pilot)
        return self.model, theta, self.data, context

    def _all_slots(self, inputs: Any, allowed: jax.Array) -> Slots:
        found = _blocking.map_batches(
            lambda i: self._values(inputs, i), self._order, self._batch_size
        )
        values, valid = (part[self._places] for part in found)
        return Slots(values, valid & allowed)

    def _values(self, inputs: Any, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
        model, theta, data, context = inputs
        keys, paired = self.slot_keys[slots], self.reference.paired
        runs, succeeded = draw(model, theta, keys[:, : 2 if paired else 1])
        samples = jax.vmap(jnp.where, (0, None, 0))(slots == 0, data, runs[:, 0])
        summaries = jax.vmap(self.reference.summarise, (None, 0, 0, 0))(
            context, samples, runs[:, 1] if paired else None, keys[:, 2]
        )
        values = self.reference.combine(context, summaries).astype(float)
        # The observed slot cannot be left out, so a failed extra counts against any slot alike.
        defined = jnp.isfinite(values) & succeeded[:, 1:].all(1)
        return jnp.where(defined, values, jnp.inf), succeeded[:, 0] | (slots == 0)
