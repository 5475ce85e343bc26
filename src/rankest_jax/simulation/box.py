"""The user's bounds, as a flat box of the free entries of θ."""

import copy
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.inputs import as_count, is_traced, library_for
from rankest_jax._backend.namespace import working_type
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.simulation.coding import Coding, Entry
from rankest_jax.simulation.kinds import Circle, Integer, Simplex
from rankest_jax.simulation.layout import Layout, Theta

# A search may go so many turns past either end of a circle.
_TURNS = 1.5
# Beyond this, float32 cannot lie between two integers.
_LARGEST_INTEGER = 2**20


class _Range(NamedTuple):
    """Of one name."""

    low: Array
    high: Array
    entries: list[Entry]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Box:
    low: Numeric
    high: Numeric
    fixed: dict[str, Any]
    """The parameters that are held whole. Results leave them out."""
    coding: Coding = jax.tree.static()
    is_finite: bool = jax.tree.static(default=True)
    """Bounds that are traced count as finite."""

    @classmethod
    def unbounded(cls, layout: Layout) -> Box:
        coding = Coding.plain(layout)
        high = np.full(len(coding.entries), np.inf)
        return cls(-high, high, {}, coding, is_finite=False)

    @classmethod
    def of(cls, bounds: Any) -> Box:
        if not (isinstance(bounds, Mapping) and bounds and all(isinstance(k, str) for k in bounds)):
            raise TypeError(f"bounds must be a dict like {{'mu': (-10, 10)}}; got {bounds!r}.")
        fixed = {name: _held(name, given) for name, given in bounds.items() if _is_number(given)}
        ranges = {name: _range(name, given) for name, given in bounds.items() if name not in fixed}
        for name, (low, _, entries) in list(ranges.items()):
            if entries and all(entry.constant is not None for entry in entries):
                fixed[name] = _held(name, low.astype(int) if entries[0].is_integer else low)
                del ranges[name]
        if not ranges:
            raise ValueError(
                "Every parameter is held fixed. Leave one free; pvalue tests a whole θ."
            )
        layout = Layout(tuple(ranges), tuple(own.low.shape for own in ranges.values()))
        coding = Coding(layout, tuple(entry for own in ranges.values() for entry in own.entries))
        low, high = (
            layout.flatten({name: own[end] for name, own in ranges.items()})[
                np.array(coding.free, int)
            ]
            for end in (0, 1)
        )
        return cls(
            low, high, fixed, coding, is_traced((low, high)) or bool(np.isfinite(high - low).all())
        )

    @property
    def layout(self) -> Layout:
        return self.coding.layout

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    @property
    def unbounded_labels(self) -> list[str]:
        return np.array(self.coding.labels)[np.isinf(self.high - self.low)].tolist()

    @property
    def ranges(self) -> dict[str, Any]:
        """Bounds that would give this box, apart from `fixed`."""
        layout, coding, count = self.layout, self.coding, len(self.coding.simplexes)
        xp = library_for((self.low, self.high))
        ends = [xp.append(self.low, [0] * count), xp.append(self.high, [1] * count)]
        table = np.array([entry._replace(constant=0) for entry in coding.entries], float).T
        columns = map(layout.by_name, [*map(coding.arranged, ends), *table])
        low, high, is_integer, _, origin, period, others = columns

        def of_name(name: str) -> Any:
            if others[name].any():
                return Simplex(len(others[name]))
            if period[name].any():
                return Circle(origin[name][()], (origin[name] + period[name])[()])
            pair = low[name][()], high[name][()]
            return Integer(*pair) if is_integer[name].any() else pair

        return {name: of_name(name) for name in layout.names}

    def range_of(self, label: str) -> Any:
        """The bounds of a parameter, or of one free entry of it."""
        if label in self.layout.names:
            return self.ranges[label]
        place = self.coding.labels.index(label)
        entry = self.coding.entries[self.coding.free[place]]
        ends = (self.low[place], self.high[place])
        if entry.period:
            return Circle(entry.origin, entry.origin + entry.period)
        return Integer(*ends) if entry.is_integer else ends

    def holding(self, values: Mapping[str, Any]) -> Box:
        """The same with those parameters fixed."""
        if unknown := [name for name in values if name not in self.layout.names]:
            raise ValueError(
                f"{unknown} cannot be fixed: the free parameters are {list(self.layout.names)}."
            )
        ranges, fixed = self.ranges, dict(self.fixed)
        for name, value in values.items():
            own = Box.of({name: ranges.pop(name)})
            fixed |= own.coding.theta(own.checked({name: value}, "fix"))
        rest = Box.of(ranges or dict.fromkeys(values, 0))
        return copy.replace(rest, fixed={name: _held(name, v) for name, v in fixed.items()})

    def whole(self, theta: Theta) -> Theta:
        """Under a trace: `theta` with the fixed parameters."""
        # A scalar would become part of the code, which each new value would then compile anew.
        held = {
            n: v if isinstance(v, int) else jnp.asarray(v[None])[0] for n, v in self.fixed.items()
        }
        return theta | held if held else theta

    def vector(self, theta: Theta, what: str = "theta") -> Array:
        """Of a θ that may repeat the fixed parameters."""
        if self.fixed and isinstance(theta, Mapping):
            for name in self.fixed.keys() & theta.keys():
                given = theta[name], self.fixed[name]
                if not (is_traced(given) or np.allclose(*given, atol=0)):
                    raise ValueError(
                        f"{what} has {name} = {given[0]}, but it is fixed at {given[1]}."
                    )
            theta = {name: value for name, value in theta.items() if name not in self.fixed}
        return self.coding.vector(theta, what)

    def checked(self, theta: Theta, what: str) -> Array:
        """`vector`, refusing a θ that is known to lie outside."""
        vector = self.vector(theta, what)
        if not is_traced((vector, self.low, self.high)):
            for j in np.flatnonzero(~np.asarray(self.holds(vector))):
                raise ValueError(
                    f"{what} has {self.coding.labels[j]} = {vector[j]:g}, outside its bounds "
                    f"({self.low[j]:g}, {self.high[j]:g}). Move it inside, or widen the bounds."
                )
        return vector

    def holds(self, vector: Array) -> Array:
        """Whether each entry is within its bounds, at the precision that JAX will work in."""
        low, high, vector = (part.astype(working_type()) for part in (self.low, self.high, vector))
        return (low <= vector) & (vector <= high) & (abs(vector) < np.inf)


def _is_number(given: object) -> bool:
    return isinstance(given, numbers.Real) or getattr(given, "ndim", None) == 0


def _held(name: str, value: Any) -> Any:
    """A single integer stays a Python one, so that it can set a size."""
    if is_traced(value):
        return value
    if not np.isfinite(array := np.asarray(value)).all():
        raise ValueError(f"{name!r} must be fixed at a finite value; got {value}.")
    return int(array) if array.dtype.kind in "iu" and not array.ndim else array


def _range(name: str, given: Any) -> _Range:
    if isinstance(given, Simplex):
        size = as_count(given.size, f"The size of {name!r}", least=2)
        return _Range(
            np.zeros(size), np.ones(size), [Entry()] * (size - 1) + [Entry(others=size - 1)]
        )
    is_integer, is_circle = isinstance(given, Integer), isinstance(given, Circle)
    low, high = _pair(name, (given.low, given.high) if is_integer or is_circle else given)
    if is_traced((low, high)):
        if is_integer or is_circle:
            raise TypeError(
                f"The ends of {name!r} must be concrete, as it is no real number in a range."
            )
        return _Range(low, high, [Entry()] * low.size)
    pairs = list(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
    for label, pair in zip(Layout((name,), (low.shape,)).labels, pairs, strict=True):
        _check_ends(label, *pair, is_integer, is_circle)
    if is_circle:
        margin, entries = _TURNS * (high - low), [Entry(origin=a, period=b - a) for a, b in pairs]
        return _Range(low - margin, high + margin, entries)
    return _Range(low, high, [Entry(is_integer, a if a == b else None) for a, b in pairs])


def _pair(name: str, pair: Any) -> tuple[Array, Array]:
    xp = library_for(pair)
    try:
        low, high = xp.broadcast_arrays(*(xp.asarray(end, float) for end in pair))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The bounds of {name!r} must be a pair (low, high) of numbers, or of arrays of one "
            f"shape; a number; or an Integer, Simplex or Circle. Got {pair!r}."
        ) from error
    return low, high


def _check_ends(label: str, low: float, high: float, is_integer: bool, is_circle: bool) -> None:
    rule = None
    if not (low < high or (low == high and np.isfinite(low) and not is_circle)):
        rule = "numbers with low < high"
    elif is_circle and np.isinf(high - low):
        rule = "finite"
    elif is_integer and not all(
        abs(end) <= _LARGEST_INTEGER and end % 1 == 0 for end in (low, high)
    ):
        rule = f"whole numbers within ±{_LARGEST_INTEGER:,} (round a real parameter for more)"
    if rule:
        raise ValueError(f"The bounds of {label!r} must be {rule}; got ({low}, {high}).")
