"""The user's simulator, with the set of parameters that it may be called on."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._arrays import is_traced, sobol_points
from rankest_jax.parameters import Box, Theta
from rankest_jax.structure import Structure, probe, stated

_ROWS = (None, "iid", "series", "independent")
# So many points of the box are tried in looking for one that meets the constraint.
_CONSTRAINT_TRIALS = 2**12


@jax.tree_util.register_pytree_node_class
class Model:
    """A simulator and its bounds. It is a pytree, so new `args` or bounds compile nothing.

    Args:
        simulate: `simulate(key, theta)`, or `simulate(key, theta, args)`, written in JAX. It
            returns one whole data set, shaped like the data, with axis 0 counting rows. A run that
            holds a NaN or an infinity has failed, and is drawn again.
        bounds: Name → (low, high). θ is a dict with these names, and its values are arrays where
            the bounds are.
        args: A pytree of arrays for the simulator, such as covariates.
        rows: `"iid"`, `"series"`, or `"independent"` where each row has its own distribution. It
            selects the default features, and is detected from simulations if left out. A wrong
            choice costs precision, never coverage.
        constraint: `constraint(theta)`, written in JAX, is true where θ is allowed.

    >>> def simulate(key, theta):
    ...     return theta["mu"] + jax.random.normal(key, (50,))
    >>> Model(simulate, {"mu": (-10, 10)}).simulate(jax.random.key(0), {"mu": 1.0}).shape
    (50,)
    """

    def __init__(
        self,
        simulate: Callable[..., Any],
        bounds: Mapping[str, Any],
        *,
        args: Any = None,
        rows: str | None = None,
        constraint: Callable[[Theta], Any] | None = None,
    ) -> None:
        if not callable(simulate):
            raise TypeError(f"simulate must be a function of (key, theta); got {simulate!r}.")
        if not (constraint is None or callable(constraint)):
            raise TypeError(f"constraint must be a function of theta; got {constraint!r}.")
        if rows not in _ROWS:
            raise ValueError(f"rows must be one of {_ROWS}; got {rows!r}.")
        self._simulate, self._rows, self.constraint = simulate, rows, constraint
        self.box, self.args = Box.of(bounds), args
        self._stand_in = self._find_allowed()

    @functools.cached_property
    def structure(self) -> Structure:
        """Found from simulations when it is first needed, which takes about a second."""
        return probe(self, self._rows)

    @property
    def rows(self) -> str:
        return self._rows or self.structure.rows

    def unprobed(self) -> "Model":
        """The same model with only the structure that was stated, for work that needs no more."""
        model = copy.copy(self)
        model.structure = stated(self._rows)
        return model

    @property
    def bounds(self) -> dict[str, tuple[Any, Any]]:
        low, high = (self.box.layout.unflatten(end) for end in (self.box.low, self.box.high))
        return {name: (low[name][()], high[name][()]) for name in low}

    def simulate(self, key: jax.Array, theta: Theta) -> jax.Array:
        """One run of the simulator."""
        run = self._simulate(key, theta, *(() if self.args is None else (self.args,)))
        if run is None or isinstance(run, Mapping):
            raise TypeError(
                f"The simulator must return one array, shaped like the data; got {type(run)}."
            )
        return jnp.asarray(run)

    def output_type(self) -> jax.ShapeDtypeStruct:
        """The shape and type of one run. A simulator that cannot give separate runs is refused."""

        def run(key: jax.Array, model: Model) -> jax.Array:
            return model.simulate(key, model.box.layout.unflatten(model.box.low))

        try:
            program, output = jax.make_jaxpr(run, return_shape=True)(
                jax.random.key(0), self.unprobed()
            )
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                "The simulator must be written in JAX: use jax.numpy and jax.random, and jnp.where "
                "or jax.lax.cond in place of `if` on θ. Sizes belong in a closure, not in args."
            ) from error
        key = program.jaxpr.invars[0]
        if not any(operand is key for step in program.eqns for operand in step.invars):
            raise ValueError(
                "The simulator ignores its key, so all its runs would be the same. Draw every "
                "random number with jax.random, from that key."
            )
        return output

    def to_unit(self, theta: Theta) -> jax.Array:
        """θ as a point of the unit cube, where the optimisers work."""
        return self.box.to_unit(self.box.layout.flatten(theta))

    def from_unit(self, point: jax.Array) -> Theta:
        return self.box.layout.unflatten(self.box.from_unit(point))

    def allows(self, vector: Any) -> Any:
        """Whether a flat θ is within the bounds and meets the constraint."""
        inside = self.box.holds(vector).all()
        if self.constraint is None:
            return inside
        return inside & jnp.asarray(self.constraint(self.box.layout.unflatten(vector))).all()

    def safe_theta(self, vector: jax.Array) -> tuple[Theta, jax.Array]:
        """A θ that the simulator may be called on, and whether it is the one that was asked for.

        Batched code cannot skip a θ, so it runs an allowed one instead and discards the result.
        """
        allowed = self.allows(vector)
        return self.box.layout.unflatten(jnp.where(allowed, vector, self._stand_in)), allowed

    def _find_allowed(self) -> Any:
        if self.constraint is None:
            return (self.box.low + self.box.high) / 2
        trials = self.box.from_unit(jnp.asarray(sobol_points(_CONSTRAINT_TRIALS, self.box.size)))
        allowed = jax.vmap(self.allows)(trials)
        if not is_traced(allowed) and not allowed.any():
            raise ValueError(
                f"The constraint is false at all {_CONSTRAINT_TRIALS} points tried within the "
                "bounds. It must be true where θ is allowed; if that set is tiny, tighten the "
                "bounds or reparametrise."
            )
        return trials[allowed.argmax()]

    def tree_flatten(self) -> tuple[Any, Any]:
        # The structure is found now, since a model that has passed into `jit` cannot be run.
        static = (self._simulate, self._rows, self.constraint, self.structure)
        return (self.box, self.args, self._stand_in), static

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Model":
        model = object.__new__(cls)
        model.box, model.args, model._stand_in = children
        model._simulate, model._rows, model.constraint, model.structure = static
        return model

    def __repr__(self) -> str:
        name = getattr(self._simulate, "__name__", self._simulate)
        return f"Model({name}, parameters={list(self.box.layout.names)})"
