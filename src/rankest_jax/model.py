"""The user's simulator, with the set of parameters that it may be called on."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arguments import Arguments
from rankest_jax._arrays import as_sample, is_traced, sobol_points
from rankest_jax._autodiff import frozen
from rankest_jax._host import Callback, PythonSimulator
from rankest_jax._keys import as_key
from rankest_jax._ledger import Ledger, grant
from rankest_jax._noise import Noise, Parted, parted
from rankest_jax._simulator import Code, Constraint, Source, traced_constraint
from rankest_jax._tracing import Traced
from rankest_jax._types import Array, Key, Tree
from rankest_jax.output import Output
from rankest_jax.parameters import Box, Layout, Theta
from rankest_jax.structure import Structure, probe, stated

_ROWS = (None, "iid", "series", "independent")
# So many points of the box are tried in looking for one that meets the constraint.
_CONSTRAINT_TRIALS = 2**12


@jax.tree_util.register_pytree_node_class
class Model:
    """A simulator and its bounds. It is a pytree, so new `args` or bounds compile nothing.

    It holds the simulator and the constraint as they are when it is built, with every global or
    attribute that they read. To take up a change, build it again.

    Args:
        simulate: `simulate(key, theta)`, or `simulate(key, theta, args)`, written in JAX. It
            returns one whole data set, shaped like the data, with axis 0 counting rows. A run that
            holds a NaN or an infinity has failed, and is drawn again.
        bounds: Name → (low, high). θ is a dict with these names, and its values are arrays where
            the bounds are. A bound may be infinite. With `None`, θ is any pytree, and takes its
            form from each call's `theta` or `init`.
        args: Any pytree or object for the simulator, such as covariates or an Equinox module. A
            pandas Series arrives as an array, and a DataFrame as a dict of its columns.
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
        constraint: Constraint | None = None,
    ) -> None:
        _check_options(simulate, rows, constraint)
        self._build(
            Source(simulate, None if args is None else Arguments.of(args), constraint), rows
        )
        if bounds is not None:
            self._set_box(Box.of(bounds))

    def _build(self, source: Source | None, rows: str | None) -> None:
        self._source, self._rows = source, rows
        self.args = source.args.arrays if source and source.args else None
        self.stand_in: Array = None
        self._box: Box | None = None
        self._ledger: Array = None
        self._codes: dict[bool, Code] = {}
        self._formed: dict[Layout, Model] = {}

    @classmethod
    def from_numpy(
        cls,
        simulate: Callable[..., Any],
        bounds: Mapping[str, Any],
        *,
        executor: Executor | None = None,
        args: Any = None,
        rows: str | None = None,
        constraint: Constraint | None = None,
    ) -> Model:
        """A model from any Python simulator. It works with all but `optimizers.gradient`.

        Args:
            simulate: `simulate(rng, theta)`, or `simulate(rng, theta, args)`. `rng` is a NumPy
                `Generator` that is seeded from the key, and θ holds floats or float64 arrays. It is
                run twice now, to find its shape and to check that a seed fixes its output. If it
                returns a DataFrame, the data's columns are matched with it by name.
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
        _check_options(simulate, rows, constraint)
        box, extra = Box.of(bounds), () if args is None else (args,)
        trial = _allowed_theta(box, traced_constraint(constraint, box.layout))
        python = PythonSimulator(simulate, extra, box, executor, np.asarray(trial))
        model = object.__new__(cls)
        model._build(Source(Callback(python.output, python), None, constraint), rows)
        model._set_box(box)
        return model

    @property
    def box(self) -> Box:
        if self._box is None:
            raise ValueError("A model with bounds=None takes the form of θ from init. Give init=.")
        return self._box

    def for_theta(self, theta: Theta) -> Model:
        """This model or, if it has no bounds, one whose parameters have the form of `theta`."""
        if self._box is not None or theta is None:
            return self
        if (layout := Layout.like(theta)) not in self._formed:
            model = object.__new__(type(self))
            model._build(self._source, self._rows)
            model.args = self.args
            model._set_box(Box.unbounded(layout))
            # A model that holds tracers must not outlive their trace.
            if is_traced(model._code) or is_traced(model.args):
                return model
            self._formed[layout] = model
        return self._formed[layout]

    @property
    def _code(self) -> Code:
        """A trace has one precision, so switching JAX to the other makes a second."""
        is_64_bit = jax.config.read("jax_enable_x64")
        if is_64_bit not in self._codes and self._source:
            self._codes[is_64_bit] = self._source.traced(self.box.layout, self.args)
        return self._codes.get(is_64_bit) or self._codes[not is_64_bit]

    @property
    def output(self) -> Output:
        return self._code.output

    @property
    def constraint(self) -> Traced | None:
        return self._code.constraint

    @property
    def is_python(self) -> bool:
        return self._box is not None and isinstance(self._code.simulator, Callback)

    @property
    def python_simulator(self) -> PythonSimulator | None:
        """None for a simulator in JAX, and once a ledger holds it."""
        return getattr(self._code.simulator, "simulator", None) if self.is_python else None

    @contextlib.contextmanager
    def charged_to(self, ledger: Ledger) -> Iterator[Self]:
        """The same model, for as long as its runs are to go through `ledger`."""
        model, code, ledger.simulator = copy.copy(self), self._code, self.python_simulator
        if isinstance(code.simulator, Callback):
            code = code._replace(simulator=dataclasses.replace(code.simulator, simulator=None))
            model._source, model._codes = None, {False: code}
        with ledger.opened() as model._ledger:
            yield model
        if "structure" in vars(model) and not ledger.is_spent:
            self.structure = model.structure

    def is_spent(self, after: jax.Array) -> Tree:
        """In compiled code: whether the budget had run out when `after` was computed."""
        return self._ledger is not None and ~grant(self._ledger, jnp.zeros(0, bool), frozen(after))

    @functools.cached_property
    def structure(self) -> Structure:
        """Found from simulations when it is first needed, which takes about a second."""
        return stated(self._rows) if self._box is None else probe(self, self._rows)

    @property
    def rows(self) -> str:
        return self._rows or self.structure.rows

    def unprobed(self) -> Model:
        """The same model with only the structure that was stated, for work that needs no more."""
        model = copy.copy(self)
        model.structure = stated(self._rows)
        return model

    @property
    def bounds(self) -> dict[str, tuple[Tree, Tree]]:
        low, high = (self.box.layout.by_name(end) for end in (self.box.low, self.box.high))
        return {name: (low[name][()], high[name][()]) for name in low}

    def simulate(self, key: Key, theta: Theta) -> jax.Array:
        """One run of the simulator."""
        key, model = as_key(key), self.for_theta(theta)
        vector, simulator = model.box.layout.flatten(theta), model._code.simulator
        if isinstance(simulator, Traced):
            return simulator(key, model.box.layout.unflatten(vector), model.args)
        if simulator.simulator and not is_traced((key, theta)):
            with jax.core.eval_context():
                seeds = np.asarray(jax.random.key_data(key))[None]
            samples = jnp.asarray(simulator.simulator.runs(seeds, vector[None]))
        else:
            samples = self.runs(key[None], theta, jnp.ones(1, bool))[0]
        return self.output.restored(samples[0])

    def sample(self, key: Key, theta: Theta) -> jax.Array:
        """One run, as real floats."""
        return as_sample(self.simulate(key, theta), "The simulator's output")

    def noise(self, keys: Key) -> Noise:
        """What the runs of these keys draw in the same way at every θ."""
        return jax.vmap(self._parted(keys, self.box.layout.unflatten(self.stand_in)).noise)(keys)

    def simulate_each(self, keys: Key, theta: Theta, noise: Noise | None = None) -> jax.Array:
        """A sample for each key. Given their `noise`, that is not drawn again."""
        if noise is None:
            return jax.vmap(self.sample, (0, None))(keys, theta)
        return jax.vmap(self._parted(keys, theta).finish)(keys, noise)

    def _parted(self, keys: Key, theta: Theta) -> Parted:
        return parted(lambda key, model, theta: model.sample(key, theta), keys[0], self, theta)

    def runs(
        self, keys: Key, theta: Theta, wanted: jax.Array, noise: Noise | None = None
    ) -> tuple[jax.Array, Tree]:
        """A sample for each key that is `wanted`, and whether the budget allowed them."""
        if isinstance(simulator := self._code.simulator, Callback):
            return simulator(self._ledger, keys, self.box.layout.flatten(theta), wanted)
        run = functools.partial(self.simulate_each, keys, theta, noise)
        if self._ledger is None:
            return run(), jnp.array(True)
        # A batch in JAX cannot leave out some of its runs.
        inputs = frozen((jax.random.key_data(keys), theta))
        granted = grant(self._ledger, jnp.ones_like(wanted), *jax.tree.leaves(inputs))
        return jax.lax.cond(granted, run, lambda: jnp.zeros_like(jax.eval_shape(run))), granted

    def to_unit(self, theta: Theta) -> jax.Array:
        """θ as a point of the unit cube, where the optimisers work."""
        return self.box.to_unit(self.box.layout.flatten(theta))

    def from_unit(self, point: jax.Array) -> Theta:
        """The inverse of `to_unit`."""
        return self.box.layout.unflatten(self.box.from_unit(point))

    def allows(self, vector: Array) -> Tree:
        """Whether a flat θ is within the bounds and meets the constraint."""
        return _allows(self.box, self.constraint, vector)

    def safe_theta(self, vector: jax.Array) -> tuple[Theta, jax.Array]:
        """A θ that the simulator may be called on, and whether it is the one that was asked for.

        Batched code cannot skip a θ, so it runs an allowed one instead and discards the result.
        """
        allowed = self.allows(vector)
        return self.box.layout.unflatten(jnp.where(allowed, vector, self.stand_in)), allowed

    def _set_box(self, box: Box) -> None:
        self._box = box
        self.stand_in = _allowed_theta(box, self.constraint)

    def tree_flatten(self) -> tuple[Tree, Any]:
        # The structure is found now, since a model that has passed into `jit` cannot be run.
        code, source = (None, self._source) if self._box is None else (self._code, None)
        leaves = self._box, self.args, self.stand_in, self._ledger, code
        return leaves, (source, self._rows, self.structure)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Tree) -> Self:
        model = object.__new__(cls)
        source, rows, model.structure = static
        model._build(source, rows)
        model._box, model.args, model.stand_in, model._ledger, code = leaves
        model._codes = {} if source else {False: code}
        return model

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A trace does not pickle, so a model that was sent to a worker is traced again there."""
        return vars(self) | ({"_codes": {}, "_formed": {}} if self._source else {})

    def __repr__(self) -> str:
        simulator: Any = self.python_simulator or (self._source and self._source.simulate)
        name = getattr(simulator, "__name__", simulator or "traced")
        return f"Model({name}, parameters={self._box and list(self._box.layout.names)})"


def _check_options(simulate: object, rows: object, constraint: object) -> None:
    if not callable(simulate):
        raise TypeError(f"simulate must be a function of (key, theta); got {simulate!r}.")
    if not (constraint is None or callable(constraint)):
        raise TypeError(f"constraint must be a function of theta; got {constraint!r}.")
    if rows not in _ROWS:
        raise ValueError(f"rows must be one of {_ROWS}; got {rows!r}.")


def _allows(box: Box, constraint: Traced | None, vector: Array) -> Array:
    inside = box.holds(vector).all()
    return inside if constraint is None else inside & constraint(box.layout.unflatten(vector))


@jax.ensure_compile_time_eval()
def _allowed_theta(box: Box, constraint: Traced | None) -> Array:
    """A flat θ within the bounds that meets the constraint."""
    if constraint is None:
        return (box.low + box.high) / 2 if box.is_finite else box.from_unit(jnp.array(0.5))
    trials = box.from_unit(box.near(0.5, jnp.asarray(sobol_points(_CONSTRAINT_TRIALS, box.size))))
    allowed = jax.vmap(functools.partial(_allows, box, constraint))(trials)
    if not is_traced(allowed) and not allowed.any():
        raise ValueError(
            f"The constraint is false at all {_CONSTRAINT_TRIALS} points tried within the "
            "bounds. It must be true where θ is allowed; if that set is tiny, tighten the "
            "bounds or reparametrise."
        )
    return trials[allowed.argmax()]
