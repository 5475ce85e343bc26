"""Running a Python simulator, here or on an executor's workers."""

import contextvars
import dataclasses
import math
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.autodiff import refusing_derivative
from rankest_jax._backend.frames import Labels, as_numbers
from rankest_jax._backend.types import Array
from rankest_jax.simulation.output import Output
from rankest_jax.simulation.parameters import Box, Theta

# A chunk should take long enough to hide the cost of sending it.
_CHUNK_SECONDS, _MOST_CHUNKS = 0.01, 256
_NAME = "The simulator's output"

_without_derivative = refusing_derivative(
    "A Model.from_numpy simulator has no derivative in θ. Use the default optimiser, "
    "optimizers.spsa() or optimizers.kiefer_wolfowitz(), or write the simulator in JAX."
)


@dataclasses.dataclass(frozen=True)
class _Job:
    """All that a worker needs."""

    simulate: Callable[..., Any]
    args: tuple[Any, ...]
    box: Box
    output: Output | None = None

    def once(
        self, rng: np.random.Generator, vector: np.ndarray, theta: Theta
    ) -> tuple[np.ndarray, Output]:
        """A run, and the form that all runs must have."""
        try:
            # The simulator may write to θ.
            own = {name: v if isinstance(v, float) else v.copy() for name, v in theta.items()}
            run = self.simulate(rng, own, *self.args)
            if self.output is not None:
                return _conformed(run, self.output), self.output
            array = np.array(as_numbers(run, _NAME))
            return array, Output(array.shape, _working_type(array.dtype), Labels.of(run))
        except Exception as error:
            error.add_note(self.box.layout.blame(vector))
            raise

    def theta(self, vector: np.ndarray) -> dict[str, Any]:
        # Rounding to float32 may have carried θ just past a bound.
        vector = np.clip(vector.astype(float), self.box.low, self.box.high)
        return {k: v if v.ndim else float(v) for k, v in self.box.layout.unflatten(vector).items()}

    def __call__(self, seeds: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, float]:
        """A sample for each row, and the seconds that they took."""
        assert self.output is not None
        shape, begin = (len(seeds), *self.output.shape), time.perf_counter()
        runs = np.empty(shape, complex if self.output.is_complex else float)
        moved = np.append(True, (vectors[1:] != vectors[:-1]).any(1))
        for i, seed in enumerate(seeds):
            if moved[i]:
                theta = self.theta(vectors[i])
            runs[i] = self.once(np.random.default_rng(seed), vectors[i], theta)[0]
        samples = runs.view(float).reshape(len(seeds), *self.output.sample.shape)
        return samples, time.perf_counter() - begin


def _working_type(dtype: np.dtype) -> np.dtype:
    """Single precision is kept, as the data must be rounded alike. All else becomes double."""
    return dtype if dtype in (np.float32, np.complex64) else np.result_type(dtype, float)


def _conformed(run: object, output: Output) -> np.ndarray:
    is_plain = type(run) is np.ndarray and run.dtype.kind in "biufc"
    array: Array = run if is_plain else output.labels.arrange(run, _NAME)
    if array.shape != output.shape:
        raise ValueError(
            f"The simulator returned shape {array.shape}, and earlier {output.shape}. Every "
            "run must have the data's shape; fill a failed one with NaN."
        )
    if array.dtype.kind == "c" and not output.is_complex:
        raise TypeError(
            "The simulator returned complex numbers, and earlier real ones. Return one kind in "
            "every run, as with .astype(complex)."
        )
    return array


@jax.tree_util.register_static
class PythonSimulator:
    """`simulate(rng, theta, *args)`, which has been tried at the flat θ `vector`."""

    def __init__(
        self, simulate: Any, args: tuple[Any, ...], box: Box, executor: Any, vector: np.ndarray
    ) -> None:
        if not (executor is None or isinstance(executor, Executor)):
            raise TypeError(
                "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or "
                f"a Dask client's get_executor(); got {executor!r}."
            )
        job, rng = _Job(simulate, args, box), np.random.default_rng(0)
        first, self.output = job.once(rng, vector, job.theta(vector))
        job = dataclasses.replace(job, output=self.output)
        begin = time.perf_counter()
        second, _ = job.once(np.random.default_rng(0), vector, job.theta(vector))
        self._seconds_per_run = time.perf_counter() - begin
        is_unused = rng.bit_generator.state == np.random.default_rng(0).bit_generator.state
        is_unused &= not rng.bit_generator.seed_seq.n_children_spawned  # type: ignore[attr-defined]
        if is_unused or not np.array_equal(first, second, equal_nan=True):
            raise ValueError(
                "The simulator's runs must depend on its rng and on no other randomness. Call "
                "rng.normal() in place of np.random.normal(), and give SciPy random_state=rng."
            )
        self._job, self._executor, self.args = job, executor, args

    def __repr__(self) -> str:
        return getattr(self._job.simulate, "__name__", repr(self._job.simulate))

    def runs(self, words: Array, numbers: Array, vectors: Array, dtype: np.dtype) -> np.ndarray:
        """A sample for each number and row of `vectors`, seeded by that and the key's words."""
        seeds = np.column_stack([np.broadcast_to(words, (len(numbers), 2)), numbers])
        # In an empty context the simulator meets none of the settings of the search around it.
        samples = contextvars.Context().run(self._samples, seeds, vectors)
        with np.errstate(over="ignore"):
            return samples.astype(dtype)

    def __call__(self, words: Array, numbers: Array, vectors: Array, wanted: Array) -> jax.Array:
        """Under a trace: `runs`, for those that are `wanted`."""
        kind, theta_type = self.output.sample, vectors.dtype

        def serve(*inputs: Array) -> np.ndarray:
            words, numbers, theta_bytes, wanted = map(np.asarray, inputs)
            samples = np.zeros(wanted.shape + kind.shape, kind.dtype)
            if wanted.any():
                words = np.broadcast_to(words[..., None, :], (*wanted.shape, 2))[wanted]
                vectors = theta_bytes.view(theta_type)[..., 0][wanted]
                samples[wanted] = self.runs(words, numbers[wanted], vectors, kind.dtype)
            return samples[..., None].view("uint8")

        # Floats cross as bytes. The callback's thread does not see a `with jax.enable_x64()`, and
        # would round them.
        theta_bytes = jax.lax.bitcast_convert_type(_without_derivative(vectors), "uint8")
        output = jax.ShapeDtypeStruct((len(numbers), *kind.shape, kind.dtype.itemsize), "uint8")
        inputs = words, numbers, theta_bytes, wanted
        samples = jax.pure_callback(serve, output, *inputs, vmap_method="broadcast_all")
        return jax.lax.bitcast_convert_type(samples, kind.dtype)

    def _samples(self, seeds: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        if self._executor is None:
            return self._job(seeds, vectors)[0]
        wanted = math.ceil(len(seeds) * self._seconds_per_run / _CHUNK_SECONDS)
        count, futures = min(max(wanted, 2), _MOST_CHUNKS, len(seeds)), []
        try:
            for chunk in zip(*(np.array_split(x, count) for x in (seeds, vectors)), strict=True):
                futures.append(self._executor.submit(self._job, *chunk))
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
        self._seconds_per_run = sum(seconds) / len(seeds)
        return np.concatenate(runs)
