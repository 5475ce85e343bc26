"""The user's simulator, with the set of parameters that it may be called on."""

import contextlib
import copy
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import as_arguments, as_key, is_traced, sobol_points
from rankest_jax._autodiff import frozen
from rankest_jax._host import Callback, PythonSimulator
from rankest_jax._ledger import Ledger, grant
from rankest_jax._noise import Noise, Parted, parted
from rankest_jax.parameters import Box, Layout, Theta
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
            the bounds are. A bound may be infinite. With `None`, θ is any pytree, and takes its
            form from each call's `theta` or `init`.
        args: A pytree of arrays for the simulator, such as covariates. A pandas Series arrives as
            an array, and a DataFrame as a dict of its columns.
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
        bounds: Mapping[str, Any] | None,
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
        self.args = as_arguments(args)
        self._ledger: Any = None
        self._formed: dict[Layout, Model] = {}
        self._set_box(None if bounds is None else Box.of(bounds))

    @classmethod
    def from_numpy(
        cls,
        simulate: Callable[..., Any],
        bounds: Mapping[str, Any],
        *,
        executor: Executor | None = None,
        args: Any = None,
        rows: str | None = None,
        constraint: Callable[[Theta], Any] | None = None,
    ) -> "Model":
        """A model from any Python simulator. It works with all but `optimizers.gradient`.

        Args:
            simulate: `simulate(rng, theta)`, or `simulate(rng, theta, args)`. `rng` is a NumPy
                `Generator` that is seeded from the key, and θ holds floats or float64 arrays. It is
                run twice now, to find its shape and to check that a seed fixes its output.
            executor: Any `concurrent.futures` executor, to run chunks of simulations in parallel.
                It does not change the results.
            args: Any object. It reaches the simulator as it is.
            bounds, rows, constraint: As in `Model`. JAX traces the constraint, so join its
                conditions with `&` and `|`.

        >>> model = Model.from_numpy(lambda rng, t: rng.poisson(t["rate"], 30), {"rate": (0.1, 50)})
        >>> model.simulate(jax.random.key(0), {"rate": 3.0}).shape
        (30,)
        """
        if bounds is None or is_traced(bounds):
            raise TypeError("from_numpy needs a dict of concrete bounds, which may be infinite.")
        model = cls(simulate, bounds, rows=rows, constraint=constraint)
        extra = () if args is None else (args,)
        python = PythonSimulator(simulate, extra, model.box, executor, np.asarray(model.stand_in))
        model._simulate = Callback(python.shape, python.dtype == np.float32, python)
        return model

    @property
    def box(self) -> Box:
        if self._box is None:
            raise ValueError("A model with bounds=None takes the form of θ from init. Give init=.")
        return self._box

    def for_theta(self, theta: Theta) -> "Model":
        """This model or, if it has no bounds, one whose parameters have the form of `theta`."""
        if self._box is not None or theta is None:
            return self
        if (layout := Layout.like(theta)) not in self._formed:
            model = self._formed[layout] = copy.copy(self)
            vars(model).pop("structure", None)
            with jax.ensure_compile_time_eval():
                model._set_box(Box.unbounded(layout))
        return self._formed[layout]

    @property
    def is_python(self) -> bool:
        return isinstance(self._simulate, Callback)

    @property
    def python_simulator(self) -> PythonSimulator | None:
        """None for a simulator in JAX, and once a ledger holds it."""
        return self._simulate.simulator if isinstance(self._simulate, Callback) else None

    @contextlib.contextmanager
    def charged_to(self, ledger: Ledger) -> Iterator["Model"]:
        """The same model, for as long as its runs are to go through `ledger`."""
        model, ledger.simulator = copy.copy(self), self.python_simulator
        if isinstance(self._simulate, Callback):
            model._simulate = dataclasses.replace(self._simulate, simulator=None)
        with ledger.opened() as model._ledger:
            yield model
        if "structure" in vars(model) and not ledger.is_spent:
            self.structure = model.structure

    def is_spent(self, after: jax.Array) -> Any:
        """In compiled code: whether the budget had run out when `after` was computed."""
        return self._ledger is not None and ~grant(self._ledger, jnp.zeros(0, bool), frozen(after))

    @functools.cached_property
    def structure(self) -> Structure:
        """Found from simulations when it is first needed, which takes about a second."""
        return stated(self._rows) if self._box is None else probe(self, self._rows)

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
        low, high = (self.box.layout.by_name(end) for end in (self.box.low, self.box.high))
        return {name: (low[name][()], high[name][()]) for name in low}

    def simulate(self, key: jax.Array, theta: Theta) -> jax.Array:
        """One run of the simulator."""
        if self.is_python:
            keys = as_key(key)[None]
            if self.python_simulator and not is_traced((key, theta)):
                seeds, vector = (
                    np.asarray(jax.random.key_data(keys)),
                    self.box.layout.flatten(theta),
                )
                return jnp.asarray(self.python_simulator.runs(seeds, vector[None])[0])
            return self.runs(keys, theta, jnp.ones(1, bool))[0][0]
        run = self._simulate(key, theta, *(() if self.args is None else (self.args,)))
        if run is None or isinstance(run, Mapping):
            raise TypeError(
                f"The simulator must return one array, shaped like the data; got {type(run)}."
            )
        return jnp.asarray(run)

    def noise(self, keys: jax.Array) -> Noise:
        """What the runs of these keys draw in the same way at every θ."""
        return jax.vmap(self._parted(keys, self.box.layout.unflatten(self.stand_in)).noise)(keys)

    def simulate_each(self, keys: jax.Array, theta: Theta, noise: Noise | None = None) -> jax.Array:
        """A run for each key. Given their `noise`, that is not drawn again."""
        if noise is None:
            return jax.vmap(self.simulate, (0, None))(keys, theta)
        return jax.vmap(self._parted(keys, theta).finish)(keys, noise)

    def _parted(self, keys: jax.Array, theta: Theta) -> Parted:
        return parted(lambda key, model, theta: model.simulate(key, theta), keys[0], self, theta)

    def runs(
        self, keys: jax.Array, theta: Theta, wanted: jax.Array, noise: Noise | None = None
    ) -> tuple[jax.Array, Any]:
        """A run for each key, and whether the budget allowed them. Those not `wanted` are void."""
        if isinstance(self._simulate, Callback):
            return self._simulate(self._ledger, keys, self.box.layout.flatten(theta), wanted)
        run = functools.partial(self.simulate_each, keys, theta, noise)
        if self._ledger is None:
            return run(), jnp.array(True)
        # A batch in JAX cannot leave out some of its runs.
        inputs = frozen((jax.random.key_data(keys), theta))
        granted = grant(self._ledger, jnp.ones_like(wanted), *jax.tree.leaves(inputs))
        return jax.lax.cond(granted, run, lambda: jnp.zeros_like(jax.eval_shape(run))), granted

    def output_type(self) -> jax.ShapeDtypeStruct:
        """The shape and type of one run. A simulator that cannot give separate runs is refused."""

        def run(key: jax.Array, model: Model) -> jax.Array:
            return model.simulate(key, model.box.layout.unflatten(model.stand_in))

        try:
            program, output = jax.make_jaxpr(run, return_shape=True)(
                jax.random.key(0), self.unprobed()
            )
        except (TypeError, ValueError, AttributeError) as error:
            if not _shows_numpy(error):
                raise
            raise TypeError(
                "The simulator must be written in JAX: use jax.numpy and jax.random, and jnp.where "
                "or jax.lax.cond in place of `if` on θ. Sizes belong in a closure, not in args. "
                "For a NumPy simulator use Model.from_numpy."
            ) from error
        key = program.jaxpr.invars[0]
        if not any(operand is key for step in program.eqns for operand in step.invars):
            raise ValueError(
                "The simulator ignores its key, so all its runs would be the same. Draw every "
                "random number with jax.random, from that key, or use Model.from_numpy."
            )
        return output

    def to_unit(self, theta: Theta) -> jax.Array:
        """θ as a point of the unit cube, where the optimisers work."""
        return self.box.to_unit(self.box.layout.flatten(theta))

    def from_unit(self, point: jax.Array) -> Theta:
        """The inverse of `to_unit`."""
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
        return self.box.layout.unflatten(jnp.where(allowed, vector, self.stand_in)), allowed

    def _set_box(self, box: Box | None) -> None:
        self._box = box
        self.stand_in: Any = None if box is None else self._find_allowed()

    def _find_allowed(self) -> Any:
        box = self.box
        if self.constraint is None:
            return (box.low + box.high) / 2 if box.is_finite else box.from_unit(jnp.array(0.5))
        trials = box.from_unit(
            box.near(0.5, jnp.asarray(sobol_points(_CONSTRAINT_TRIALS, box.size)))
        )
        try:
            allowed = jax.vmap(self.allows)(trials)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "The constraint is traced by JAX: use jax.numpy, and & and | for `and` and `or`."
            ) from error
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
        return (self._box, self.args, self.stand_in, self._ledger), static

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Model":
        model = object.__new__(cls)
        model._box, model.args, model.stand_in, model._ledger = children
        model._formed = {}
        model._simulate, model._rows, model.constraint, model.structure = static
        return model

    def __repr__(self) -> str:
        simulator: Any = self.python_simulator or self._simulate
        name = getattr(simulator, "__name__", simulator)
        return f"Model({name}, parameters={self._box and list(self._box.layout.names)})"


def _shows_numpy(error: BaseException) -> bool:
    """Whether code that expects NumPy values met a tracer or a JAX key."""
    return any(
        isinstance(cause, jax.errors.JAXTypeError)
        or re.search("Tracer|Traced|key<|PRNGKey", str(cause))
        for cause in (error, error.__cause__)
    )
