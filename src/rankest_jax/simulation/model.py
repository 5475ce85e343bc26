"""The user's simulator, with the set of parameters that it may be called on."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.compiled import Compiled, compiled_for
from rankest_jax._backend.inputs import is_traced
from rankest_jax._backend.keys import as_key, as_words, is_key
from rankest_jax._backend.namespace import in_jax, on_host, select
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array, Key, Tree
from rankest_jax.simulation.allowed import allowed_vectors, allows, stand_in
from rankest_jax.simulation.arguments import Arguments
from rankest_jax.simulation.box import Box
from rankest_jax.simulation.gaps import Gaps
from rankest_jax.simulation.layout import Layout, Theta
from rankest_jax.simulation.output import Output
from rankest_jax.simulation.python import PythonSimulator
from rankest_jax.simulation.sharing import has_shared_work
from rankest_jax.simulation.source import Code, Constraint, JaxSimulator, Source, traced_constraint
from rankest_jax.simulation.space import Space
from rankest_jax.simulation.structure import Description
from rankest_jax.simulation.worker import Job

_ROWS = (None, "iid", "series", "independent")
_ROWS_POINTS, _ROWS_RUNS = 8, 40


@jax.tree_util.register_pytree_node_class
class Model:
    """A simulator and its bounds. It is a pytree, so new `args` or bounds compile nothing.

    It holds the simulator and the constraint as they are when it is built, with every global or
    attribute that they read. To take up a change, build it again.

    Args:
        simulate: `simulate(key, theta)`, or `simulate(key, theta, args)`, written in JAX. It
            returns one whole data set, shaped like the data: an array with axis 0 counting rows, a
            `Ragged`, or any pytree of those. A run that holds a NaN or an infinity has failed, and
            is drawn again.
        bounds: Name → (low, high), an `Integer`, a `Simplex`, a `Circle`, or a number to hold it
            at. θ is a dict with these names, and its values are arrays where the bounds are. A
            bound may be infinite. With `None`, θ is any pytree, and takes its form from each call's
            `theta` or `init`.
        args: Any pytree or object for the simulator, such as covariates or an Equinox module. A
            pandas Series arrives as an array, and a DataFrame as a dict of its columns.
        rows: `"iid"`, `"series"`, or `"independent"` where each row has its own distribution. It
            selects the default features, and is found from the runs at each θ if left out. A wrong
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
        self._source, self.stated_rows = source, rows
        self.args = source.args.arrays if source and source.args else None
        self.stand_in: Array = None
        self.gaps: Gaps | None = None
        self._box: Box | None = None
        self._codes: dict[bool, Code] = {}
        self._formed: dict[Layout, Model] = {}

    @classmethod
    def from_numpy(
        cls,
        simulate: Callable[..., Any],
        bounds: Mapping[str, Any],
        *,
        vectorized: bool = False,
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
            vectorized: Whether one call makes a batch of runs. Each entry of θ then has the batch
                as its first axis, and so must each part of the output.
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
        trial = np.asarray(stand_in(box, traced_constraint(constraint, box)))
        python = PythonSimulator(Job(simulate, extra), box, trial, executor, bool(vectorized))
        return cls._of(Source(python, None, constraint), rows, box)

    @classmethod
    def _of(cls, source: Source, rows: str | None, box: Box) -> Self:
        model = object.__new__(cls)
        model._build(source, rows)
        model._set_box(box)
        return model

    def fix(self, /, **values: Any) -> Model:
        """The same model with those parameters held. Results leave them out, and your functions
        still find them in θ.

        >>> from rankest_jax import models
        >>> models.normal(50).fix(sigma=2.0)
        Model(normal(50), parameters=['mu'])
        """
        if self._box is None:
            raise ValueError("fix needs a model with bounds, which may be infinite.")
        box, python = self.box.holding(values), self.python_simulator
        if python and is_traced(box):
            raise TypeError("A Python simulator's parameters must be fixed outside jit and vmap.")
        whole = _Whole(self)
        source = Source(
            python.within(box) if python else whole, None, self.constraint and whole.allows
        )
        return self._of(source, self.stated_rows, box)

    def of_quantity(self, quantity: Callable[..., Any]) -> Model:
        """A model with the same θ, whose runs are those of `quantity`. It need not be random."""
        if self.python_simulator:
            trial = np.asarray(self.stand_in)
            quantity = PythonSimulator(Job(quantity, ()), self.box, trial, needs_rng=False)
        return self._of(Source(quantity, None, None, needs_key=False), None, self.box)

    def with_gaps(self, gaps: Gaps | None) -> Model:
        """This model, for data that has those gaps."""
        if gaps is None:
            return self
        leaves, static = self.tree_flatten()
        return self.tree_unflatten(static, (*leaves[:-1], gaps))

    def restored(self, sample: jax.Array) -> Tree:
        """A sample as the user's functions get it."""
        output = self.output
        return output.restored(sample) if self.gaps is None else self.gaps.left_out(output, sample)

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
            model._build(self._source, self.stated_rows)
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
            self._codes[is_64_bit] = self._source.traced(self.box, self.args)
        return self._codes.get(is_64_bit) or self._codes[not is_64_bit]

    @property
    def output(self) -> Output:
        return self._code.output

    @property
    def constraint(self) -> Traced | None:
        return self._code.constraint

    @property
    def is_constrained(self) -> bool:
        return self.constraint is not None or bool(self.box.coding.simplexes)

    @property
    def python_simulator(self) -> PythonSimulator | None:
        simulator = self._code.simulator
        return simulator if isinstance(simulator, PythonSimulator) else None

    @property
    def simulator(self) -> JaxSimulator | PythonSimulator:
        """What compiled code calls for a batch of runs."""
        simulator, output, _ = self._code
        if isinstance(simulator, PythonSimulator):
            return simulator
        return JaxSimulator(simulator, self.args, self.box.coding, output)

    @property
    def covariates(self) -> list[Array]:
        """The real vectors and matrices in `args`, and those that a JAX simulator closes over."""
        python = self.python_simulator
        leaves = jax.tree.leaves(python.job.args if python else self.simulator)
        tables = [a for a in leaves if getattr(a, "ndim", 0) in (1, 2) and not is_key(a)]
        arrays = [a if is_traced(a) else np.asarray(a) for a in tables]
        return [array for array in arrays if array.dtype.kind in "biuf"]

    @functools.cached_property
    def compiled(self) -> Compiled:
        """Models with equal traces share their compiled code, which goes with the last of them."""
        simulator = self._code.simulator
        return compiled_for(simulator.program if isinstance(simulator, Traced) else self.output)

    @functools.cached_property
    def has_shared_work(self) -> bool:
        simulator = self._code.simulator
        assert isinstance(simulator, Traced)
        jaxpr, parameters = simulator.jaxpr, len(self.box.layout.names)
        place = len(jaxpr.invars) - len(jax.tree.leaves(self.args)) - parameters - 1
        return has_shared_work(jaxpr, place, parameters)

    @functools.cached_property
    def rows(self) -> str:
        """As stated, or else what runs at a few points of the box show. No test relies on it."""
        if self.stated_rows or self._box is None or is_traced(self):
            return self.stated_rows or "series"
        with on_host(), jax.core.eval_context():
            return self.rows_at(allowed_vectors(self.box, self.constraint, _ROWS_POINTS))

    def rows_at(self, vectors: np.ndarray, table: int = 0) -> str:
        """On the host: what runs at these flat θ show of that table."""
        words, numbers = np.zeros(2, "uint32"), np.arange(_ROWS_RUNS, dtype="uint32")
        values = []
        for vector in vectors:
            inputs = words, numbers, np.tile(vector, (_ROWS_RUNS, 1))
            if python := self.python_simulator:
                samples = python.runs(*inputs)
            else:
                samples = self.compiled.jit(JaxSimulator.__call__)(self.simulator, *inputs)
            values.append(self.output.excerpts(np.asarray(samples))[table])
        finite = np.isfinite(values).all((2, 3))
        return Description.of(select(finite, np.array(values), 0), finite).structure.name

    @property
    def bounds(self) -> dict[str, Any]:
        held = self.box.fixed.items()
        return self.box.ranges | {name: (v, v) if np.ndim(v) else v for name, v in held}

    def simulate(self, key: Key, theta: Theta) -> Tree:
        """One run of the simulator."""
        model = self.for_theta(theta)
        vector, simulator = model.box.vector(theta), model.simulator
        if isinstance(simulator, JaxSimulator):
            return simulator.run(as_key(key), vector)
        words, numbers, output = as_words(key), np.zeros(1, "uint32"), self.output
        if is_traced((words, vector)):
            vectors = jnp.asarray(vector, float)[None]
            return output.restored(simulator(words, numbers, vectors, numbers == 0)[0])
        parts = jax.tree.map(lambda part: part[0], simulator.parts(words, numbers, vector[None]))
        parts = [part.restored(own) for part, own in zip(output.parts, parts, strict=True)]
        return jax.tree.map(jnp.asarray, output.tree.unflatten(parts))

    @in_jax()
    def to_unit(self, theta: Theta) -> jax.Array:
        """θ as a point of the unit cube, where the optimisers work."""
        space = Space.of(self.box)
        return space.to_unit(space.point(jnp.asarray(self.box.vector(theta), float)))

    @in_jax()
    def from_unit(self, point: jax.Array) -> Theta:
        """The inverse of `to_unit`."""
        space = Space.of(self.box)
        return self.box.coding.theta(space.vector(space.from_unit(jnp.asarray(point))))

    def allows(self, vectors: Array) -> Array:
        """Whether each flat θ is within the bounds and meets the constraint."""
        return allows(self.box, self.constraint, vectors, self.compiled)

    def _set_box(self, box: Box) -> None:
        self._box = box
        self.stand_in = stand_in(box, self.constraint)

    def tree_flatten(self) -> tuple[Tree, Any]:
        code, source = (None, self._source) if self._box is None else (self._code, None)
        return (self._box, self.args, self.stand_in, code, self.gaps), (source, self.stated_rows)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Tree) -> Self:
        model = object.__new__(cls)
        model._build(*static)
        model._box, model.args, model.stand_in, code, model.gaps = leaves
        model._codes = {} if model._source else {False: code}
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A trace does not pickle, so a model that was sent to a worker is traced again there."""
        state = {name: value for name, value in vars(self).items() if name != "compiled"}
        return state | ({"_codes": {}, "_formed": {}} if self._source else {})

    @property
    def name(self) -> str:
        simulator: Any = self._source and self._source.simulate
        return str(getattr(simulator, "__name__", simulator or "traced"))

    def __repr__(self) -> str:
        return f"Model({self.name}, parameters={self._box and list(self._box.layout.names)})"


@dataclasses.dataclass(frozen=True, eq=False)
class _Whole:
    """A model's functions as it holds them, for one that fixes some of its parameters."""

    model: Model

    def __call__(self, key: Key, theta: Theta) -> Tree:
        return self.model.simulator.function(key, self._own(theta), self.model.args)  # type: ignore[union-attr]

    def allows(self, theta: Theta) -> jax.Array:
        return self.model.constraint(self._own(theta))  # type: ignore[misc]

    def _own(self, theta: Theta) -> Theta:
        return {name: theta[name] for name in self.model.box.layout.names}

    def __repr__(self) -> str:
        return self.model.name


def _check_options(simulate: object, rows: object, constraint: object) -> None:
    if not callable(simulate):
        raise TypeError(f"simulate must be a function of (key, theta); got {simulate!r}.")
    if not (constraint is None or callable(constraint)):
        raise TypeError(f"constraint must be a function of theta; got {constraint!r}.")
    if rows not in _ROWS:
        raise ValueError(f"rows must be one of {_ROWS}; got {rows!r}.")
