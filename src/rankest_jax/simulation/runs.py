"""Batches of simulated data sets, and functions of them. This is the engine's heavy part.

Each run has a number, from which and the key its own key is made. No key depends on θ. Arrays of
runs have the members along axis 0, and further axes as the caller likes.
"""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from rankest_jax._backend import blocking
from rankest_jax._backend.autodiff import derivative_of, frozen, in_any_batch_member
from rankest_jax._backend.compiled import SHARED, Compiled
from rankest_jax._backend.keys import key_from_words, numbered_keys
from rankest_jax._backend.loops import in_groups
from rankest_jax._backend.namespace import is_on_host, rows_of, select, working_type, xp
from rankest_jax._backend.sharding import device_count, sharded
from rankest_jax._backend.types import Array, Tree
from rankest_jax.simulation.budget import Budget
from rankest_jax.simulation.gaps import Gaps
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.output import Table
from rankest_jax.simulation.rough import turned
from rankest_jax.simulation.space import Space
from rankest_jax.simulation.streams import ATTEMPT, Stream
from rankest_jax.simulation.structure import Cells
from rankest_jax.simulation.worker import blame

ATTEMPTS = 10
"""How often a run is tried before it is given up."""
# So many runs share the work that depends on θ alone. More would waste a search's single runs.
_SHARING = 60


class Draws(NamedTuple):
    samples: Array
    """Floats, one data set for each run. One that failed, or was not wanted, is all zeros."""
    succeeded: Array
    failures: Array
    """How many attempts failed."""


class Runs:
    """The runs of one model from one key, whose two words are `words`."""

    def __init__(
        self,
        model: Model,
        words: Array,
        batch_size: int | None = None,
        mesh: Mesh | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.model, self.words, self.mesh, self.budget = model, words, mesh, budget or Budget()
        self.space, self.sample = Space.of(model.box), model.output.sample
        self.table = Table(self.sample.shape)
        sizes, size = blocking.for_device(), self.sample.size
        self._batch = batch_size or min(max(sizes.batch_values // size, 1), sizes.batch_runs)
        self._feature_batch = batch_size or min(
            max(2 * sizes.batch_values // size, 1), sizes.feature_runs
        )
        self._sharing = batch_size or min(max(sizes.call_values // size, 1), _SHARING)
        self._held = batch_size or max(sizes.held_values // size, 1)
        self._call = max(sizes.call_values // size, 1)

    @property
    def feasible(self) -> Callable[[Array], Array] | None:
        """The constraint on points, if there is one."""
        if not self.model.is_constrained:
            return None
        return lambda points: self.model.allows(self.space.vector(points))

    def frozen(self) -> Runs:
        """The same runs with no derivative, for loops that could not carry one."""
        if is_on_host():
            return self
        still = copy.copy(self)
        still.model = frozen(self.model)
        still.space = Space.of(still.model.box)
        return still

    @property
    def tables(self) -> list[Runs]:
        """For each table of the output, these runs with that table as their sample."""
        views = [copy.copy(self) for _ in self.model.output.tables]
        for view, table in zip(views, self.model.output.tables, strict=True):
            view.table, view.sample = table, jax.ShapeDtypeStruct(table.shape, self.sample.dtype)
        return views

    def without_gaps(self, cells: Cells) -> Cells:
        """Cells of this table that give a residual of zero where the data is missing."""
        if self.model.gaps is None:
            return cells
        mask = turned(self.table.of(xp.asarray(self.model.gaps.mask)), self.sample.shape)
        return Cells(
            cells.centre + 0 * mask.astype(cells.centre.dtype), xp.where(mask, xp.inf, cells.scale)
        )

    def members_at_once(self, runs_each: int) -> int:
        """How many members to take together, if each holds so many runs."""
        # Beside its data set a run has features, and a scatter matrix of two terms a parameter.
        values = max(self.sample.size, 50, (2 * self.model.box.size) ** 2)
        sizes = blocking.for_device()
        fitting = max(sizes.held_values // (runs_each * values), 1)
        return fitting if is_on_host() else min(fitting, sizes.traced_members)

    def draw(self, numbers: Array, vectors: Array, wanted: Array | bool = True) -> Draws:
        """The runs of those numbers at those θ, conditioned on success, as the observed one is.

        The arguments broadcast, apart from the last axis of `vectors`. A θ that is not allowed is
        never run.
        """
        vectors = self.model.box.coding.dithered(vectors, numbers)
        allowed = self.model.allows(frozen(vectors))
        shape = np.broadcast_shapes(numbers.shape, allowed.shape, np.shape(wanted))
        vectors = select(allowed, vectors, self.model.stand_in.reshape((1,) * allowed.ndim + (-1,)))
        numbers, wanted = (xp.broadcast_to(a, shape).ravel() for a in (numbers, wanted & allowed))
        vectors = xp.broadcast_to(vectors, (*shape, vectors.shape[-1])).reshape(len(numbers), -1)
        flat = (self._draw_on_host if is_on_host() else self._draw_traced)(numbers, vectors, wanted)
        flat = flat._replace(samples=self.table.of(flat.samples))
        return Draws(*(part.reshape(shape + part.shape[1:]) for part in flat))

    def stream(
        self, function: Callable[..., Tree], members: int, numbers: Array, *others: Array
    ) -> Tree:
        """`function(numbers, *others)`, a few runs at a time. It gives arrays of (members, runs).

        The vector `numbers` and the `others` have an entry for each run.
        """
        swapped = functools.partial(jax.tree.map, lambda part: part.swapaxes(0, 1))
        most = len(numbers) if is_on_host() else blocking.for_device().traced_runs
        limit = min(self._held // members, most)
        if len(numbers) > limit > (unit := self._feature_batch):
            limit -= limit % unit
        inputs = numbers, *others
        return swapped(in_groups(lambda block: swapped(function(*block)), inputs, limit))

    def apply(
        self,
        function: Callable[..., Tree],
        shared: Tree,
        tuning: Tree,
        *per_run: Array,
        owner: Compiled = SHARED,
    ) -> Tree:
        """`function(shared, tuning[i], *(array[i, j] for array in per_run))`, for all i and j."""
        settings, (members, count) = (function, self.mesh), per_run[0].shape[:2]
        if not is_on_host():
            return owner.map(_apply_to_group, settings, shared, (tuning, per_run), members)
        size = self._feature_batch * device_count(self.mesh)
        groups = blocking.ceil_div(count, size)

        def grouped(array: np.ndarray) -> np.ndarray:
            if count % size:
                array = array.take(np.arange(groups * size), 1, mode="clip")
            return array.reshape(members * groups, size, *array.shape[2:])

        inputs = rows_of(tuning, np.arange(members).repeat(groups)), tuple(map(grouped, per_run))
        found = owner.map(_apply_to_group, settings, shared, inputs, self.capacity(size))
        return jax.tree.map(lambda a: a.reshape(members, -1, *a.shape[2:])[:, :count], found)

    def chances(self) -> Array:
        """Two numbers that are uniform on (0, 1), for a place in a batch and among ties."""
        bits = xp.asarray(SHARED.jit(derived_words)(self.words, Stream.TIES.numbers([0])))[0]
        return ((bits >> 9).astype(float) + 0.5) / 2**23

    def capacity(self, batch: int) -> int:
        """How many batches of so many runs one compiled call takes."""
        return min(max(self._call // batch, 1), blocking.for_device().call_batches)

    def _draw_on_host(self, numbers: np.ndarray, vectors: np.ndarray, wanted: np.ndarray) -> Draws:
        places, failures = np.flatnonzero(wanted), np.zeros(len(wanted), int)
        samples = np.zeros((len(wanted), *self.model.output.sample.shape), self.sample.dtype)
        for attempt in range(ATTEMPTS):
            if not len(places):
                break
            fresh, finite = self._run_on_host(numbers[places] + attempt * ATTEMPT, vectors[places])
            if len(places) == len(wanted) and finite.all():
                return Draws(fresh, wanted, failures)
            samples[places] = fresh
            places = places[~finite]
            failures[places] += 1
        return Draws(samples, wanted & (failures < ATTEMPTS), failures)

    def _run_on_host(self, numbers: np.ndarray, vectors: np.ndarray) -> tuple[Array, Array]:
        if python := self.model.python_simulator:
            samples = python.runs(self.words, numbers, vectors, self.budget.spend)
            return _zero_if_failed(samples, self.model.gaps)
        self.budget.spend(len(numbers))
        try:
            return self._run_compiled(numbers, vectors)
        except (RuntimeError, ValueError) as error:
            while len(numbers) > 1:
                half = len(numbers) // 2
                raised = self._raises(numbers[:half], vectors[:half])
                part = slice(half) if raised else slice(half, None)
                numbers, vectors = numbers[part], vectors[part]
            box = self.model.box
            error.add_note(blame(box.layout.by_name(box.coding.all_entries(vectors[0]))))
            raise

    def _raises(self, numbers: np.ndarray, vectors: np.ndarray) -> bool:
        try:
            self._run_compiled(numbers, vectors)
        except RuntimeError, ValueError:
            return True
        return False

    def _run_compiled(self, numbers: np.ndarray, vectors: np.ndarray) -> tuple[Array, Array]:
        is_shared = self.model.has_shared_work
        size = (self._sharing if is_shared else self._batch) * device_count(self.mesh)
        moves = (vectors[1:] != vectors[:-1]).any(1) if is_shared else []
        places, own = _batches(np.r_[0, 1 + np.flatnonzero(moves), len(numbers)], size)
        found = self.model.compiled.map(
            _simulate,
            (self.mesh,),
            (self.model.simulator, self.words, self.model.gaps),
            (numbers[places], vectors[places[:, 0] if is_shared else places]),
            self.capacity(size),
        )
        kept = own.ravel() if is_shared else slice(len(numbers))
        samples, finite = (part.reshape(-1, *part.shape[2:])[kept] for part in found)
        return samples, finite

    def _draw_traced(self, numbers: jax.Array, vectors: jax.Array, wanted: jax.Array) -> Draws:
        vectors = vectors.astype(working_type())
        inputs = self.model.simulator, self.words, self.model.gaps, numbers, vectors, wanted
        return self.model.compiled.jit(_draw_traced, self.mesh)(*inputs)


def derived_words(words: jax.Array, numbers: jax.Array) -> jax.Array:
    """The words of a key for each number."""
    return jax.random.key_data(numbered_keys(key_from_words(words), numbers))


def _batches(edges: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs' places in batches that cross none of the `edges`, and which are no padding."""
    spans = [(s, end) for start, end in itertools.pairwise(edges) for s in range(start, end, size)]
    starts, ends = np.transpose(spans)[..., None]
    places = starts + np.arange(size)
    return np.minimum(places, ends - 1), places < ends


def _zero_if_failed(samples: Array, gaps: Gaps | None) -> tuple[Array, Array]:
    samples = samples if gaps is None else gaps.filled(samples)
    finite = xp.isfinite(samples).reshape(len(samples), -1).all(1)
    return select(finite, samples, 0), finite


def _simulate(mesh: Mesh | None, common: Tree, batch: Tree) -> tuple[jax.Array, jax.Array]:
    (simulator, words, gaps), (numbers, vectors, *_) = common, batch
    if vectors.ndim == 1:
        samples = sharded(lambda numbers: simulator(words, numbers, vectors), numbers, mesh)
    else:
        samples = sharded(lambda part: simulator(words, *part), batch, mesh)
    return _zero_if_failed(samples, gaps)


def _apply_to_group(
    function: Callable[..., Tree], mesh: Mesh | None, common: Tree, group: Tree
) -> Tree:
    tuning, per_run = group
    return sharded(jax.vmap(lambda run: function(common, tuning, *run)), per_run, mesh)


def _draw_traced(
    mesh: Mesh | None,
    simulator: Tree,
    words: jax.Array,
    gaps: Gaps | None,
    numbers: jax.Array,
    vectors: jax.Array,
    wanted: jax.Array,
) -> Draws:
    def attempt(state: tuple[Draws, jax.Array]) -> tuple[Draws, jax.Array]:
        last, made = state
        pending = wanted & ~last.succeeded
        batch = numbers + made * ATTEMPT, frozen(vectors), pending
        samples, finite = _simulate(mesh, (frozen(simulator), words, gaps), batch)
        fresh = pending & finite
        failures = last.failures + (pending & ~finite)
        return Draws(
            select(fresh, samples, last.samples), last.succeeded | fresh, failures
        ), made + 1

    def unfinished(state: tuple[Draws, jax.Array]) -> jax.Array:
        return in_any_batch_member((wanted & ~state[0].succeeded).any()) & (state[1] < ATTEMPTS)

    none, kind = jnp.zeros(len(numbers), int), simulator.output.sample
    start = Draws(jnp.zeros((len(numbers), *kind.shape), kind.dtype), none > 0, none)
    ended = frozen(jax.lax.while_loop(unfinished, attempt, (start, jnp.uint32(0)))[0])

    # The loop has no reverse-mode derivative, so that comes from the accepted runs made anew. A
    # failed one borrows another's, since its own NaN would survive being multiplied by zero.
    source = jnp.where(ended.succeeded, jnp.arange(len(numbers)), ended.succeeded.argmax())
    accepted = (numbers + ended.failures.astype("uint32") * ATTEMPT)[source], vectors[source]
    again, _ = _simulate(mesh, (simulator, words, gaps), (*accepted, ended.succeeded))
    return ended._replace(samples=ended.samples + derivative_of(again))
