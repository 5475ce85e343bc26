"""The data among its alternatives, as a function of θ with the keys held fixed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from rankest_jax import _blocking, ranks
from rankest_jax._arrays import MAX_HELD_VALUES, all_finite, as_count, as_key, check_size, is_traced
from rankest_jax._autodiff import derivative_of, frozen
from rankest_jax._sharding import as_mesh, shared
from rankest_jax.inference import _checks
from rankest_jax.model import Model
from rankest_jax.optimizers import Objective
from rankest_jax.references import Reference
from rankest_jax.sampling import Pilot, Streams, draw, runs_per_unit
from rankest_jax.structure import is_smooth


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
    mesh: Mesh | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        key: Any,
        model: Any,
        data: Any,
        theta: Any = None,
        m: Any = None,
        reference: Any = None,
        batch_size: Any = None,
        mesh: Any = None,
    ) -> "Request":
        """A model without bounds takes the form of its parameters from `theta`."""
        key, model = as_key(key), _checks.check_model(model, theta)
        data, reference = _checks.check_data(data), _checks.check_reference(reference)
        # Every device needs the whole data, however the user has spread it.
        if (mesh := as_mesh(mesh)) and not is_traced(data):
            data = jax.device_get(data)
        return cls(
            key,
            model if reference.uses_structure else model.unprobed(),
            data,
            reference,
            _checks.check_m(m, data.size),
            None if batch_size is None else as_count(batch_size, "batch_size"),
            None if model.is_python else mesh,
        )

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

    def on_one_device(self) -> "Request":
        """For work inside a job that is itself shared out."""
        return dataclasses.replace(self, mesh=None)


class Slots(NamedTuple):
    """The reference variables at one θ, the observed one first."""

    values: jax.Array
    valid: jax.Array
    """False where no simulation succeeded, and at every alternative if θ is not allowed."""


class Summaries(NamedTuple):
    """What the reference variable keeps of each slot's data set."""

    values: Any
    partnered: jax.Array
    """False where the slot's own extra sample never succeeded."""
    valid: jax.Array
    failures: jax.Array
    """How many attempts at the slot's alternative failed."""

    @property
    def failed_share(self) -> jax.Array:
        return (self.failures[1:] > 0).mean(dtype=float)

    def slots(self, values: jax.Array) -> Slots:
        """The slots, with `values` as their reference variables."""
        # The observed slot cannot be left out, so a failed extra counts against any slot alike.
        defined = jnp.isfinite(values) & self.partnered
        return Slots(jnp.where(defined, values, jnp.inf).astype(float), self.valid)


class Problem:
    """Built inside compiled code, once for any number of θ. Methods take θ as a flat vector."""

    def __init__(self, request: Request) -> None:
        self.model, self.reference, self.m = request.model, request.reference, request.m
        data = _checks.like_simulations(self.model, request.data)
        self.data_is_finite = all_finite(data)
        self.data = jnp.where(self.data_is_finite, data, 0)
        self.streams = Streams.of(request.key)
        self.slot_keys = self.streams.slot_keys(self.m)
        # Rounding can depend on a data set's place in a batch. The observed one takes a random
        # place, so that not even rounding can single it out.
        shift = (jax.random.bits(self.streams.order, dtype="uint32") % self.m).astype(int)
        self._order, self._places = ((jnp.arange(self.m) + s) % self.m for s in (shift, -shift))

        self.pilot = Pilot(
            self.model,
            self.streams.pilot,
            jax.ShapeDtypeStruct(data.shape, data.dtype),
            request.runs_per_batch,
            self.reference.uses_structure and is_smooth(self.model),
            self.model.structure.continuous,
            request.mesh,
        )
        self.search_points = request.search_points
        # A search calls these from several places; this way they are traced once.
        self.context = jax.jit(self._context)
        self.slots = jax.jit(self._slots)
        self.smoothed_rank = jax.jit(self._smoothed_rank, static_argnums=1)

    def is_sound(self, vector: jax.Array) -> jax.Array:
        """Whether the input would have passed the checks, had it not been traced."""
        return self.data_is_finite & self.model.allows(vector)

    def _slots(self, vector: jax.Array) -> Slots:
        context = self.context(vector)
        return self.combine(context, self.summaries(vector, context))

    def rank(self, slots: Slots) -> jax.Array:
        return ranks.rank(self.streams.ties, slots.values, valid=slots.valid)

    def pvalue(self, slots: Slots) -> jax.Array:
        return ranks.pvalue(self.streams.ties, slots.values, valid=slots.valid)

    def fit_pvalue(self, context: Any, summaries: Summaries) -> jax.Array:
        return self.pvalue(summaries.slots(self.reference.unlikeness(context, summaries.values)))

    def _smoothed_rank(self, vector: jax.Array, tau: ranks.Tau | None) -> jax.Array:
        theta, allowed = self.model.safe_theta(vector)
        context = self.context(vector)
        inputs = (self.model, theta, self.data, context)
        values, valid = frozen(
            self.combine(frozen(context), self._all_summaries(frozen(inputs), allowed))
        )
        place = ranks.locate(values, self.reference.signed, valid)
        # Only these few slots move the result, so only they are differentiated.
        smooth = jnp.isfinite(values[place.slots])
        again = self.combine(context, self._summarise(inputs, jnp.where(smooth, place.slots, 0)))[0]
        slopes = derivative_of(jnp.where(smooth, again, 0))
        return ranks.interpolate(values[place.slots] + slopes, place, tau)

    @property
    def feasible(self) -> Callable[[jax.Array], jax.Array] | None:
        """The constraint on the unit cube, if there is one."""
        if self.model.constraint is None:
            return None
        return lambda point: self.model.allows(self.model.box.from_unit(point))

    def objective(self, tau: ranks.Tau | None) -> Objective:
        """The smoothed rank on the unit cube."""
        return Objective(
            value=lambda point: self.smoothed_rank(self.model.box.from_unit(point), tau),
            feasible=self.feasible,
            tolerance=0.01 / self.m,
            batch_size=self.search_points,
        )

    def _context(self, vector: jax.Array) -> Any:
        return self.reference.prepare(self.model.safe_theta(vector)[0], self.pilot)

    def summaries(self, vector: jax.Array, context: Any) -> Summaries:
        """Those of all slots, given the context at the same θ."""
        theta, allowed = self.model.safe_theta(vector)
        return self._all_summaries((self.model, theta, self.data, context), allowed)

    def _all_summaries(self, inputs: Any, allowed: jax.Array) -> Summaries:
        def in_batches(slots: jax.Array) -> Summaries:
            on_batch = functools.partial(self._summarise, inputs)
            return _blocking.map_batches(on_batch, slots, self.pilot.batch_size)

        found = shared(in_batches, self._order, self.pilot.mesh)
        check_size(found.values.shape, MAX_HELD_VALUES, "The slots' features", "Use a smaller m.")
        found = jax.tree.map(lambda part: part[self._places], found)
        return found._replace(valid=found.valid & allowed)

    def _summarise(self, inputs: Any, slots: jax.Array) -> Summaries:
        """`inputs` is everything that a derivative can flow from."""
        model, theta, data, context = inputs
        keys, paired = self.slot_keys[slots], self.reference.paired
        runs, succeeded, failures = draw(model, theta, keys[:, : 2 if paired else 1])
        samples = jax.vmap(jnp.where, (0, None, 0))(slots == 0, data, runs[:, 0])
        summaries = jax.vmap(self.reference.summarise, (None, 0, 0, 0))(
            context, samples, runs[:, 1] if paired else None, keys[:, 2]
        )
        return Summaries(
            summaries, succeeded[:, 1:].all(1), succeeded[:, 0] | (slots == 0), failures[:, 0]
        )

    def combine(self, context: Any, summaries: Summaries) -> Slots:
        return summaries.slots(self.reference.combine(context, summaries.values))
