"""The kernels: functions of the distance between two rows, sums, and the user's own."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.inputs import as_floats, is_traced
from rankest_jax._backend.tracing import Traced, Untraced
from rankest_jax._backend.types import ArrayLike, Tree

type KernelFunction = Callable[[jax.Array, jax.Array], jax.Array]
type Profile = Callable[[jax.Array], jax.Array]


class Kernel(abc.ABC):
    """A symmetric function of two rows. Kernels add, and multiply by positive numbers."""

    @abc.abstractmethod
    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array: ...

    def traced(self, row: jax.ShapeDtypeStruct) -> Kernel:
        """The same kernel, with any function of the user's as it is now, for rows like `row`."""
        return self

    def __add__(self, other: Any) -> Kernel:
        # The built-in `sum` starts from 0.
        if isinstance(other, int) and other == 0:
            return self
        return Sum((self, as_kernel(other)), (1.0, 1.0))

    def __mul__(self, weight: float) -> Kernel:
        return Sum((self,), (_positive(weight, "A kernel's weight", max_ndim=0),))

    __radd__ = __add__
    __rmul__ = __mul__


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Radial(Kernel):
    """`profile(‖(x − y) / bandwidth‖²)`."""

    bandwidth: ArrayLike
    profile: Profile = jax.tree.static()

    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        difference = jnp.ravel(jnp.subtract(x, y))
        return self.profile(jnp.sum((difference / self.widths(difference)) ** 2))

    def widths(self, rows: jax.Array) -> jax.Array:
        """One bandwidth for each column of `rows`."""
        widths, columns = jnp.asarray(self.bandwidth, jnp.result_type(rows, 1.0)), rows.shape[-1]
        if widths.size not in (1, columns):
            raise ValueError(
                f"The kernel has {widths.size} bandwidths but rows have {columns} columns. "
                "Give one bandwidth, or one for each column."
            )
        return jnp.broadcast_to(widths, (columns,))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sum(Kernel):
    terms: tuple[Kernel, ...]
    weights: tuple[Any, ...]

    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return self.total(lambda term: term(x, y))

    def traced(self, row: jax.ShapeDtypeStruct) -> Kernel:
        return Sum(tuple(term.traced(row) for term in self.terms), self.weights)

    def total(self, linear: Callable[[Kernel], jax.Array]) -> jax.Array:
        """Something that is linear in the kernel, from its value for each term."""
        parts = [w * linear(term) for w, term in zip(self.weights, self.terms, strict=True)]
        return sum(parts[1:], parts[0])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Function(Kernel):
    function: Untraced | Traced

    def traced(self, row: jax.ShapeDtypeStruct) -> Kernel:
        if isinstance(self.function, Traced):
            return self
        return Function(Traced.of(self.function, row, row, source=self.function))

    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        value = jnp.asarray(self.function(x, y))
        if value.size != 1:
            raise ValueError(
                f"A kernel function takes two rows and returns one number; got shape "
                f"{value.shape}. Sum over the columns."
            )
        return as_floats(value, "A kernel's value").reshape(()).astype(jnp.result_type(x, 1.0))


def as_kernel(kernel: Kernel | KernelFunction) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if kernel in (rbf, laplace, matern, imq, energy):
        raise TypeError(
            "Call the kernel's constructor, as in kernels.rbf(1.0) or kernels.energy()."
        )
    if not callable(kernel):
        raise TypeError(
            f"kernel must be like kernels.rbf(1.0), or a function of two rows; got {kernel!r}."
        )
    return Function(Untraced(kernel))


def rbf(bandwidth: ArrayLike) -> Kernel:
    """The Gaussian kernel exp(−r²/2), where r = ‖(x − y) / bandwidth‖.

    Here and in the other kernels, `bandwidth` is one number or one for each column.

    >>> print(f"{rbf(2.0)(0.0, 2.0):.4f}")
    0.6065
    """
    return _radial(bandwidth, gaussian_profile)


def laplace(bandwidth: ArrayLike) -> Kernel:
    """The Laplace kernel exp(−r), where r = ‖(x − y) / bandwidth‖ in the Euclidean norm."""
    return _radial(bandwidth, _laplace_profile)


def matern(bandwidth: ArrayLike, nu: float = 1.5) -> Kernel:
    """The Matérn kernel of smoothness `nu`, with s = √(2ν) ‖(x − y) / bandwidth‖.

    It is exp(−s) for ν = 0.5, (1 + s) exp(−s) for 1.5, and (1 + s + s²/3) exp(−s) for 2.5.
    """
    profiles = {0.5: _laplace_profile, 1.5: _matern32_profile, 2.5: _matern52_profile}
    if nu not in profiles:
        raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {nu}. For a smoother kernel use rbf.")
    return _radial(bandwidth, profiles[nu])


def imq(bandwidth: ArrayLike) -> Kernel:
    """The inverse multiquadric kernel 1/√(1 + r²), where r = ‖(x − y) / bandwidth‖."""
    return _radial(bandwidth, _imq_profile)


def energy() -> Kernel:
    """The kernel −‖x − y‖, whose MMD² is the energy distance 2E‖X − Y‖ − E‖X − X′‖ − E‖Y − Y′‖."""
    return _radial(1.0, _energy_profile)


def _radial(bandwidth: ArrayLike, profile: Profile) -> Radial:
    return Radial(_positive(bandwidth, "bandwidth", max_ndim=1), profile)


def _positive(value: Any, name: str, max_ndim: int) -> Tree:
    """`value` as a float or a tuple of floats, so that kernels hash and compare by value."""
    if is_traced(value):
        return value
    if not isinstance(value, numbers.Real | list | tuple | np.ndarray | jax.Array):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    values = np.asarray(value, float)
    if values.ndim > max_ndim or not np.all((values > 0) & np.isfinite(values)):
        raise ValueError(f"{name} must be a positive, finite number; got {value!r}.")
    return tuple(values.tolist()) if values.ndim else float(values)


def _root(squared: jax.Array) -> jax.Array:
    """The square root, with slope 0 at 0 so that duplicate rows have a finite gradient."""
    zero = squared == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def gaussian_profile(squared: jax.Array) -> jax.Array:
    return jnp.exp(-0.5 * squared)


def _laplace_profile(squared: jax.Array) -> jax.Array:
    return jnp.exp(-_root(squared))


def _matern_distance(squared: jax.Array, nu: float) -> jax.Array:
    # The kernel is 0 long before this cap, which keeps ∞ · 0 away.
    return math.sqrt(2 * nu) * _root(jnp.clip(squared, max=1e6))


def _matern32_profile(squared: jax.Array) -> jax.Array:
    s = _matern_distance(squared, 1.5)
    return (1 + s) * jnp.exp(-s)


def _matern52_profile(squared: jax.Array) -> jax.Array:
    s = _matern_distance(squared, 2.5)
    return (1 + s + s * s / 3) * jnp.exp(-s)


def _imq_profile(squared: jax.Array) -> jax.Array:
    return jax.lax.rsqrt(1 + squared)


def _energy_profile(squared: jax.Array) -> jax.Array:
    return -_root(squared)
