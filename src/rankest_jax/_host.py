"""Running a Python simulator from compiled code, here or on an executor's workers."""

import dataclasses
import math
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import _ledger
from rankest_jax._autodiff import refusing_derivative
from rankest_jax._frames import Labels, as_numbers
from rankest_jax._types import Array, Key, Numeric, Tree
from rankest_jax.output import Output
from rankest_jax.parameters import Box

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

    def once(self, rng: np.random.Generator, theta: dict[str, Any]) -> tuple[np.ndarray, Output]:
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
            error.add_note(f"The simulator was called with theta = {theta}.")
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
            runs[i] = self.once(np.random.default_rng(seed), theta)[0]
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
        first, self.output = job.once(rng, job.theta(vector))
        job = dataclasses.replace(job, output=self.output)
        begin = time.perf_counter()
        second, _ = job.once(np.random.default_rng(0), job.theta(vector))
        self._seconds_per_run = time.perf_counter() - begin
        is_unused = rng.bit_generator.state == np.random.default_rng(0).bit_generator.state
        is_unused &= not rng.bit_generator.seed_seq.n_children_spawned  # type: ignore[attr-defined]
        if is_unused or not np.array_equal(first, second, equal_nan=True):
            raise ValueError(
                "The simulator's runs must depend on its rng and on no other randomness. Call "
                "rng.normal() in place of np.random.normal(), and give SciPy random_state=rng."
            )
        self._job, self._executor = job, executor

    def __repr__(self) -> str:
        return getattr(self._job.simulate, "__name__", repr(self._job.simulate))

    def runs(self, seeds: np.ndarray, vectors: np.ndarray) -> np.ndarray:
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


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Callback:
    """What compiled code knows of a Python simulator."""

    output: Output
    simulator: PythonSimulator | None
    """None if the ledger holds it. Then all simulators of one shape share their compiled code."""

    def __call__(self, ledger: Any, keys: Key, vector: jax.Array, wanted: Numeric) -> Tree:
        """A run for each of `keys` that is `wanted`, and whether the ledger let them be made."""
        dtype, vector = self.output.sample.dtype, _without_derivative(jnp.asarray(vector, float))

        def serve(*inputs: Tree) -> tuple[np.ndarray, np.ndarray]:
            number, seeds, theta_bytes, wanted = map(np.asarray, inputs)
            vectors = theta_bytes.view(theta_type)[..., 0]
            runs, granted = self._serve(dtype, number, seeds, vectors, wanted)
            return runs[..., None].view("uint8"), granted

        # Floats cross as bytes. The callback's thread does not see a `with jax.enable_x64()`, and
        # would round them.
        theta_type, theta_bytes = vector.dtype, jax.lax.bitcast_convert_type(vector, "uint8")
        output = (
            jax.ShapeDtypeStruct((len(keys), *self.output.sample.shape, dtype.itemsize), "uint8"),
            jax.ShapeDtypeStruct((), bool),
        )
        inputs = ledger, jax.random.key_data(keys), theta_bytes, wanted
        runs, granted = jax.pure_callback(serve, output, *inputs, vmap_method="broadcast_all")
        return jax.lax.bitcast_convert_type(runs, dtype), granted

    def _serve(
        self, dtype: Any, number: Array, seeds: Array, vectors: Array, wanted: Numeric
    ) -> Tree:
        ledger = (
            _ledger.Ledger(simulator=self.simulator) if self.simulator else _ledger.find(number)
        )
        runs = np.full(wanted.shape + self.output.sample.shape, np.nan, dtype)
        vectors = np.broadcast_to(vectors[..., None, :], wanted.shape + vectors.shape[-1:])
        try:
            if wanted.any():
                runs[wanted] = _recalled_or_run(ledger, seeds[wanted], vectors[wanted], dtype)
        except BaseException as error:
            # Without a ledger nobody is waiting to raise it, so it must pass through JAX.
            if self.simulator:
                raise
            ledger.error, ledger.is_spent = error, True
        return runs, np.full(wanted.shape[:-1], not ledger.is_spent)


def _recalled_or_run(ledger: _ledger.Ledger, seeds: Array, vectors: Array, dtype: Any) -> Tree:
    names = [row.tobytes() for row in np.hstack([seeds.view("uint8"), vectors.view("uint8")])]
    fresh = {name: i for i, name in enumerate(names) if name not in ledger.runs}
    if not ledger.grant(len(fresh)):
        return np.nan
    known = {name: ledger.runs[name] for name in names if name not in fresh}
    if fresh:
        rows = list(fresh.values())
        runs = ledger.simulator.runs(seeds[rows], vectors[rows])
        with np.errstate(over="ignore"):
            runs = runs.astype(dtype)
        known.update(zip(fresh, runs, strict=True))
        ledger.remember(list(fresh), runs)
    return np.array([known[name] for name in names])
