"""A model's own functions as compiled code calls them: traced, unless they are in Python."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._backend.inputs import as_sample
from rankest_jax._backend.keys import fixed_key, key_from_words, numbered_keys
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array, Key, Tree
from rankest_jax.simulation.arguments import Arguments
from rankest_jax.simulation.output import Output, kept_rounded
from rankest_jax.simulation.parameters import Layout, Theta
from rankest_jax.simulation.python import PythonSimulator

type Constraint = Callable[[Theta], Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class JaxSimulator:
    function: Traced
    """Of a key, θ and the arrays of `args`."""
    args: Tree
    layout: Layout = jax.tree.static()
    output: Output = jax.tree.static()

    def run(self, key: Key, vector: Array) -> jax.Array:
        return self.function(key, self.layout.unflatten(vector), self.args)

    def __call__(self, words: Array, numbers: Array, vectors: Array, *_: Array) -> jax.Array:
        """A sample for each number and row of `vectors`, which may be one θ for all."""
        keys, axes = (
            numbered_keys(key_from_words(words), numbers),
            (0, 0 if vectors.ndim > 1 else None),
        )
        return jax.vmap(lambda *run: as_sample(self.run(*run), "The output"), axes)(keys, vectors)


class Code(NamedTuple):
    simulator: Traced | PythonSimulator
    output: Output
    constraint: Traced | None


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """The functions as the user gave them."""

    simulate: Callable[..., Any] | PythonSimulator
    args: Arguments | None
    constraint: Constraint | None

    def traced(self, layout: Layout, arrays: Tree) -> Code:
        """The functions as they are now, at JAX's current precision."""
        constraint = traced_constraint(self.constraint, layout)
        if isinstance(self.simulate, PythonSimulator):
            return Code(self.simulate, self.simulate.output, constraint)
        simulator = self._traced_simulator(layout, arrays)
        (run,) = simulator.jaxpr.out_avals
        return Code(simulator, Output(run.shape, run.dtype), constraint)

    def _traced_simulator(self, layout: Layout, arrays: Tree) -> Traced:
        source = self.simulate, self.args and jax.tree.leaves(self.args.rest)
        inputs = fixed_key(), layout.example, arrays
        try:
            simulator = Traced.of(self._run, *inputs, source=source)
        except (TypeError, ValueError, AttributeError) as error:
            if not _shows_numpy(error):
                raise
            raise TypeError(
                "The simulator must be written in JAX: use jax.numpy and jax.random, and jnp.where "
                "or jax.lax.cond in place of `if` on θ. A size must be a Python integer. "
                "For a NumPy simulator use Model.from_numpy."
            ) from error
        key = simulator.jaxpr.invars[-len(jax.tree.leaves(inputs))]
        if not any(operand is key for step in simulator.jaxpr.eqns for operand in step.invars):
            raise ValueError(
                "The simulator ignores its key, so all its runs would be the same. Draw every "
                "random number with jax.random, from that key, or use Model.from_numpy."
            )
        return simulator

    def _run(self, key: Key, theta: Theta, arrays: Tree) -> jax.Array:
        assert not isinstance(self.simulate, PythonSimulator)
        run = self.simulate(key, theta, *(() if self.args is None else (self.args.joined(arrays),)))
        if run is None or isinstance(run, Mapping):
            raise TypeError(
                f"The simulator must return one array, shaped like the data; got {type(run)}."
            )
        return kept_rounded(jnp.asarray(run))


def traced_constraint(constraint: Constraint | None, layout: Layout) -> Traced | None:
    if constraint is None:
        return None
    try:
        return Traced.of(
            lambda theta: jnp.asarray(constraint(theta)).all(), layout.example, source=constraint
        )
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "The constraint is traced by JAX: use jax.numpy, and & and | for `and` and `or`."
        ) from error


def _shows_numpy(error: BaseException) -> bool:
    """Whether code that expects NumPy values met a tracer or a JAX key."""
    return any(
        isinstance(cause, jax.errors.JAXTypeError)
        or re.search("Tracer|Traced|key<|PRNGKey", str(cause))
        for cause in (error, error.__cause__)
    )
