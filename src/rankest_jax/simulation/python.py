"""Running a Python simulator, here or on an executor's workers."""

import contextvars
import copy
import math
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.autodiff import refusing_derivative
from rankest_jax._backend.types import Array
from rankest_jax.simulation.batches import batches_of
from rankest_jax.simulation.box import Box
from rankest_jax.simulation.gathering import first_output, gathered_parts
from rankest_jax.simulation.worker import Job, blame

# A chunk should take long enough to hide the cost of sending it.
_CHUNK_SECONDS, _MOST_CHUNKS = 0.01, 256
# A vectorised simulator is tried on so many runs, which few data sets have as their rows.
_TRIAL_BATCH = 3

_without_derivative = refusing_derivative(
    "A Model.from_numpy simulator has no derivative in θ. Use the default optimiser, "
    "optimizers.spsa() or optimizers.kiefer_wolfowitz(), or write the simulator in JAX."
)


@jax.tree_util.register_static
class PythonSimulator:
    """A job that has been tried at the flat θ `vector`."""

    def __init__(
        self,
        job: Job,
        box: Box,
        vector: np.ndarray,
        executor: Any = None,
        is_vectorized: bool = False,
        needs_rng: bool = True,
    ) -> None:
        if not (executor is None or isinstance(executor, Executor)):
            raise TypeError(
                "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or "
                f"a Dask client's get_executor(); got {executor!r}."
            )
        if type(executor).__name__ == "InterpreterPoolExecutor":
            raise TypeError(
                "NumPy cannot be imported in a subinterpreter. Use ProcessPoolExecutor."
            )
        self.job, self._box, self._executor, self._is_vectorized = job, box, executor, is_vectorized
        size = _TRIAL_BATCH if is_vectorized else None
        theta = self._theta(np.tile(vector, (size, 1)) if size else vector)
        rng, begin = np.random.default_rng(0), time.perf_counter()
        runs = job.once(rng, theta), job.once(np.random.default_rng(0), theta)
        self._seconds_per_call = (time.perf_counter() - begin) / 2
        self.output = first_output(runs[0], size)
        first, second = (jax.tree.leaves(gathered_parts(self.output, [run], size)) for run in runs)
        is_unused = rng.bit_generator.state == np.random.default_rng(0).bit_generator.state
        is_unused &= not rng.bit_generator.seed_seq.n_children_spawned  # type: ignore[attr-defined]
        is_same = all(np.array_equal(*p, equal_nan=True) for p in zip(first, second, strict=True))
        if (is_unused and needs_rng) or not is_same:
            raise ValueError(
                "The simulator's runs must depend on its rng and on no other randomness. Call "
                "rng.normal() in place of np.random.normal(), and give SciPy random_state=rng."
            )

    def __repr__(self) -> str:
        return getattr(self.job.simulate, "__name__", repr(self.job.simulate))

    def within(self, box: Box) -> PythonSimulator:
        """The same, for a box that holds more of the parameters fixed."""
        other = copy.copy(self)
        other._box = box
        return other

    def runs(
        self, words: Array, numbers: Array, vectors: Array, spend: Callable[[int], object] = int
    ) -> np.ndarray:
        """A sample for each number and row of `vectors`, seeded by that and the key's words."""
        with np.errstate(over="ignore"):
            return self.output.packed(self.parts(words, numbers, vectors, spend))

    def parts(
        self, words: Array, numbers: Array, vectors: Array, spend: Callable[[int], object] = int
    ) -> list[Any]:
        """The same as the floats of each part. `spend` is first told how many runs that takes."""
        seeds = np.column_stack([np.broadcast_to(words, (len(numbers), 2)), numbers])
        if not self._is_vectorized:
            spend(len(seeds))
            moved = np.append(True, (vectors[1:] != vectors[:-1]).any(1))
            distinct = list(map(self._theta, vectors[moved]))
            return self._gathered(seeds, [distinct[i] for i in moved.cumsum() - 1], None)
        batches = batches_of(seeds, vectors, self.output.sample.size)
        spend(batches.sources.size)
        thetas = [self._theta(vectors[sources]) for sources in batches.sources]
        parts = self._gathered(batches.seeds, thetas, batches.sources.shape[1])
        return jax.tree.map(lambda part: part[batches.places], parts)

    def __call__(self, words: Array, numbers: Array, vectors: Array, wanted: Array) -> jax.Array:
        """Under a trace: `runs`, for those that are `wanted`."""
        kind, theta_type = self.output.sample, vectors.dtype
        is_64_bit = jax.config.read("jax_enable_x64")

        def serve(*inputs: Array) -> np.ndarray:
            words, numbers, theta_bytes, wanted = map(np.asarray, inputs)
            samples = np.zeros(wanted.shape + kind.shape, kind.dtype)
            if wanted.any():
                words = np.broadcast_to(words[..., None, :], (*wanted.shape, 2))[wanted]
                vectors = theta_bytes.view(theta_type)[..., 0][wanted]
                with jax.enable_x64(is_64_bit):
                    samples[wanted] = self.runs(words, numbers[wanted], vectors)
            return samples[..., None].view("uint8")

        # Floats cross as bytes. The callback's thread does not see a `with jax.enable_x64()`, and
        # would round them.
        theta_bytes = jax.lax.bitcast_convert_type(_without_derivative(vectors), "uint8")
        output = jax.ShapeDtypeStruct((len(numbers), *kind.shape, kind.dtype.itemsize), "uint8")
        inputs = words, numbers, theta_bytes, wanted
        samples = jax.pure_callback(serve, output, *inputs, vmap_method="broadcast_all")
        return jax.lax.bitcast_convert_type(samples, kind.dtype)

    def _theta(self, vectors: np.ndarray) -> dict[str, Any]:
        """Of one vector or of a batch. A single number is a Python one."""
        box, batch = self._box, vectors.shape[:-1]
        # Rounding to float32 may have carried θ just past a bound.
        theta = box.coding.theta(np.clip(vectors.astype(float), box.low, box.high))
        theta |= {name: np.broadcast_to(v, batch + np.shape(v)) for name, v in box.fixed.items()}
        return {name: value if value.ndim else value.item() for name, value in theta.items()}

    def _gathered(self, seeds: np.ndarray, thetas: list[Any], size: int | None) -> list[Any]:
        # In an empty context the simulator meets none of the settings of the search around it.
        runs = contextvars.Context().run(self._calls, seeds, thetas)
        return gathered_parts(self.output, runs, size, lambda call: blame(thetas[call]))

    def _calls(self, seeds: np.ndarray, thetas: list[Any]) -> list[Any]:
        if self._executor is None:
            return self.job.calls(seeds, thetas)[0]
        wanted = math.ceil(len(seeds) * self._seconds_per_call / _CHUNK_SECONDS)
        count, futures = min(max(wanted, 2), _MOST_CHUNKS, len(seeds)), []
        try:
            for own in np.array_split(np.arange(len(seeds)), count):
                futures.append(
                    self._executor.submit(self.job.calls, seeds[own], [thetas[i] for i in own])
                )
            runs, seconds = zip(*(future.result() for future in futures), strict=True)
        except BrokenExecutor as error:
            error.add_note(
                "A worker died. The simulator may have crashed it or run out of memory, or the "
                "worker could not import it. Try without executor= to see which."
            )
            raise
        finally:
            for future in futures:
                future.cancel()
        self._seconds_per_call = sum(seconds) / len(seeds)
        return [*chunk for chunk in runs]
