"""The form of a simulator's output, to and from the real arrays that are ranked."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.frames import Labels, as_numbers, cell_name
from rankest_jax._backend.inputs import as_array, as_floats, as_real_parts, float_type, is_traced
from rankest_jax._backend.types import Array, ArrayLike


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Output:
    """One run as the user sees it. A *sample* is the same in floats, as the library sees it: a
    complex number becomes its two parts, along a last axis."""

    shape: tuple[int, ...]
    dtype: np.dtype
    labels: Labels = dataclasses.field(default_factory=Labels)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def sample(self) -> jax.ShapeDtypeStruct:
        """The shape and type of a sample."""
        shape = (*(self.shape or (1,)), 2) if self.is_complex else self.shape
        return jax.ShapeDtypeStruct(shape, float_type(self.dtype.type(0).real.dtype))

    def restored(self, samples: Array) -> Array:
        """A sample, or a stack of them, in the form that the user's functions expect."""
        if not self.is_complex:
            return samples
        stack = samples.shape[: samples.ndim - self.sample.ndim]
        return (samples[..., 0] + 1j * samples[..., 1]).reshape(stack + self.shape)

    def observed(self, data: ArrayLike) -> Array:
        """The user's data as a sample. Data that no run could resemble is refused."""
        array = (
            self.labels.arrange(data, "data") if any(Labels.of(data)) else as_array(data, "data")
        )
        self._check(array)
        if not (is_traced(array) or np.isfinite(np.asarray(array)).all()):
            index = np.argwhere(~np.isfinite(as_numbers(data, "data")))[0].tolist()
            raise ValueError(
                f"{cell_name(data, index, 'data')} is missing or infinite. Drop it, and drop the "
                "same cell in the simulator."
            )
        array = array if array.shape == self.shape else array.reshape(self.shape)
        return as_real_parts(array, "data") if self.is_complex else as_floats(array, "data")

    def rounded(self, sample: Array) -> Array:
        """`sample` with the rounding and the type of a simulated one."""
        if jnp.issubdtype(self.dtype, jnp.floating):
            sample = kept_rounded(sample.astype(jax.dtypes.canonicalize_dtype(self.dtype)))
        return sample.astype(self.sample.dtype)

    def _check(self, array: Array) -> None:
        if not math.prod(array.shape):
            raise ValueError(f"data is empty: its shape is {array.shape}.")
        if [n for n in array.shape if n != 1] != [n for n in self.shape if n != 1]:
            raise ValueError(
                f"data has shape {array.shape}, but the simulator returns {self.shape}. "
                "It must return one whole data set, shaped like the data."
            )
        if np.iscomplexobj(array) and not self.is_complex:
            raise TypeError(
                "data is complex, but the simulator returns real numbers. Simulate both parts, or "
                "pass data.real."
            )


def kept_rounded(array: Array) -> Array:
    """XLA may skip a cast to 16 bits that is widened again. If it did so for the runs and not for
    the data, the data would stand out."""
    is_narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4
    return jax.lax.optimization_barrier(array) if is_narrow and is_traced(array) else array
