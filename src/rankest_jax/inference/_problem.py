"""The data among its alternatives, as a function of θ with the keys held fixed."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import chex

from rankest_jax import _blocking, ranks
from rankest_jax._arrays import MAX_HELD_VALUES, all_finite, check_size
from rankest_jax._autodiff import derivative_of, frozen
from rankest_jax._batching import in_turns
from rankest_jax._noise import Noise
from rankest_jax._sharding import shared
from rankest_jax._types import ArrayLike, Tree
from rankest_jax.inference._request import Request
from rankest_jax.optimizers import Objective
from rankest_jax.sampling import Pilot, Streams, draw
from rankest_jax.structure import is_smooth

# A search keeps the noise of its runs if that is at most so many numbers.
_KEPT_VALUES = 2**26


class KeptNoise(NamedTuple):
    slots: Noise | None = None
    pilot: Noise | None = None


class Slots(NamedTuple):
    """The reference variables at one θ, the observed one first."""

    values: jax.Array
    valid: jax.Array
    """False where no simulation succeeded, and at every alternative if θ is not allowed."""


class Summaries(NamedTuple):
    """What the reference variable keeps of each slot's data set."""

    values: ArrayLike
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
        chex.assert_equal_shape([values, self.partnered, self.valid])
        # The observed slot cannot be left out, so a failed extra counts against any slot alike.
        defined = jnp.isfinite(values) & self.partnered
        return Slots(jnp.where(defined, values, jnp.inf).astype(float), self.valid)


class Problem:
    """Built inside compiled code, once for any number of θ. Methods take θ as a flat vector."""

    def __init__(self, request: Request, noise: KeptNoise | None = None) -> None:
        self._slot_noise, pilot_noise = noise or KeptNoise()
        self.model, self.reference, self.m = request.model, request.reference, request.m
        data = self.model.output.rounded(request.data)
        self.data_is_finite = all_finite(data)
        self.data = jnp.where(self.data_is_finite, data, 0)
        self.streams = Streams.of(request.key)
        self.slot_keys = self.streams.slot_keys(self.m)
        self._run_keys = self.slot_keys[:, : 1 + self.reference.paired]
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
            pilot_noise,
        )
        self.search_points = request.search_points
        # A search calls these from several places; this way they are traced once.
        self.context = jax.jit(self._context)
        self.slots = jax.jit(self._slots)
        self.smoothed_rank = jax.jit(self._smoothed_rank)

    def noise(self) -> KeptNoise:
        """For work that visits many values of θ, where keeping it pays."""
        model, runs, keys = self.model, self.reference.pilot_runs(self.pilot), self._run_keys
        if model.is_python or self.pilot.mesh:
            return KeptNoise()
        size = sum(part.size for part in jax.eval_shape(model.noise, keys[0, :1]))
        if not 0 < size * (keys.size + runs) <= _KEPT_VALUES:
            return KeptNoise()
        every_key = jnp.concatenate([keys.ravel(), self.pilot.keys(runs)])
        noise = _blocking.map_batches(model.noise, every_key, self.pilot.batch_size)
        return KeptNoise(
            [part[: keys.size].reshape(keys.shape + part.shape[1:]) for part in noise],
            [part[keys.size :] for part in noise] if runs else None,
        )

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

    def fit_pvalue(self, context: Tree, summaries: Summaries) -> jax.Array:
        return self.pvalue(summaries.slots(self.reference.unlikeness(context, summaries.values)))

    def _smoothed_rank(self, vector: jax.Array, tau: ranks.Tau | None) -> jax.Array:
        context = self.context(vector)

        def all_slots(data: jax.Array) -> Slots:
            return self.combine(context, self.summaries(vector, context, data))

        values, valid = in_turns(all_slots, frozen, self.search_points <= 1, self.data)
        place = ranks.locate(values, self.reference.signed, valid)
        # Only these few slots move the result, so only they are differentiated.
        smooth = jnp.isfinite(values[place.slots])
        again = self._summarise(vector, context, self.data, jnp.where(smooth, place.slots, 0))
        slopes = derivative_of(jnp.where(smooth, self.combine(context, again).values, 0))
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

    def _context(self, vector: jax.Array) -> Tree:
        return self.reference.prepare(self.model.safe_theta(vector)[0], self.pilot)

    def summaries(self, vector: jax.Array, context: Tree, data: ArrayLike = None) -> Summaries:
        """Those of all slots, given the context at the same θ. `data` replaces the observed."""
        on_batch = functools.partial(
            self._summarise, vector, context, self.data if data is None else data
        )
        in_batches = functools.partial(_blocking.map_batches, on_batch, limit=self.pilot.batch_size)
        found = shared(in_batches, self._order, self.pilot.mesh)
        check_size(found.values.shape, MAX_HELD_VALUES, "The slots' features", "Use a smaller m.")
        found = _blocking.rows_of(found, self._places)
        return found._replace(valid=found.valid & self.model.allows(vector))

    def _summarise(
        self, vector: jax.Array, context: Tree, data: jax.Array, slots: jax.Array
    ) -> Summaries:
        keys, noise = _blocking.rows_of((self._run_keys, self._slot_noise), slots)
        runs, succeeded, failures = draw(self.model, self.model.safe_theta(vector)[0], keys, noise)
        extras = runs[:, 1] if self.reference.paired else None
        samples = jax.vmap(jnp.where, (0, None, 0))(slots == 0, data, runs[:, 0])
        summaries = jax.vmap(self.reference.summarise, (None, 0, 0, 0))(
            context, samples, extras, self.slot_keys[slots, 2]
        )
        return Summaries(
            summaries, succeeded[:, 1:].all(1), succeeded[:, 0] | (slots == 0), failures[:, 0]
        )

    def combine(self, context: Tree, summaries: Summaries) -> Slots:
        return summaries.slots(self.reference.combine(context, summaries.values))
