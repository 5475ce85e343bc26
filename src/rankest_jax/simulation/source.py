"""A model's own functions as compiled code calls them: traced, unless they are in Python."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.inputs import as_sample
from rankest_jax._backend.keys import fixed_key, key_from_words, numbered_keys
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array, Key, Tree
from rankest_jax.simulation.arguments import Arguments
from rankest_jax.simulation.box import Box
from rankest_jax.simulation.coding import Coding
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.output import Output
from rankest_jax.simulation.parts import Part, is_part, kept_rounded
from rankest_jax.simulation.python import PythonSimulator
from rankest_jax.simulation.ragged import Ragged

type Constraint = Callable[[Theta], Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class JaxSimulator:
    function: Traced
    """Of a key, θ and the arrays of `args`."""
    args: Tree
    coding: Coding = jax.tree.static()
    output: Output = jax.tree.static()

    def run(self, key: Key, vector: Array) -> Tree:
        return self.function(key, self.coding.theta(vector), self.args)

    def __call__(self, words: Array, numbers: Array, vectors: Array, *_: Array) -> jax.Array:
        """A sample for each number and row of `vectors`, which may be one θ for all."""
        keys = numbered_keys(key_from_words(words), numbers)
        axes = (0, 0 if vectors.ndim > 1 else None)
        return self.output.packed(jax.vmap(self._floats, axes)(keys, vectors))

    def _floats(self, key: Key, vector: Array) -> list[Any]:
        return [
            Ragged(as_sample(part.values, "The output"), part.length)
            if isinstance(part, Ragged)
            else as_sample(part, "The output")
            for part in self.output.tree.flatten_up_to(self.run(key, vector))
        ]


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
    needs_key: bool = True

    def traced(self, box: Box, arrays: Tree) -> Code:
        """The functions as they are now, at JAX's current precision."""
        constraint = traced_constraint(self.constraint, box)
        if isinstance(self.simulate, PythonSimulator):
            return Code(self.simulate, self.simulate.output, constraint)
        return Code(*self._traced_simulator(box, arrays), constraint)

    def _traced_simulator(self, box: Box, arrays: Tree) -> tuple[Traced, Output]:
        outputs = []

        def run(key: Key, theta: Theta, arrays: Tree) -> Tree:
            assert not isinstance(self.simulate, PythonSimulator)
            args = () if self.args is None else (self.args.joined(arrays),)
            found = jax.tree.map(
                _arrays, self.simulate(key, box.whole(theta), *args), is_leaf=is_part
            )
            outputs.append(Output.of(found, _described, _is_ragged))
            return found

        source = self.simulate, self.args and jax.tree.leaves(self.args.rest)
        inputs = fixed_key(), box.coding.example, arrays
        try:
            simulator = Traced.of(run, *inputs, source=source)
        except jax.errors.NonConcreteBooleanIndexError as error:
            raise TypeError(
                "In JAX a shape cannot depend on the values. If the number of rows varies, return "
                "Ragged(values, length), with the rows that count first: Ragged(times, (times < "
                "end).sum()) for increasing times."
            ) from error
        except (TypeError, ValueError, AttributeError) as error:
            if not _shows_numpy(error):
                raise
            raise TypeError(
                "The simulator must be written in JAX: use jax.numpy and jax.random, and jnp.where "
                "or jax.lax.cond in place of `if` on θ. A size must be a Python integer: for one "
                "that varies, draw the most and mask the rest, or return a Ragged. For a NumPy "
                "simulator use Model.from_numpy."
            ) from error
        key = simulator.jaxpr.invars[-len(jax.tree.leaves(inputs))]
        is_used = any(operand is key for step in simulator.jaxpr.eqns for operand in step.invars)
        if self.needs_key and not is_used:
            raise ValueError(
                "The simulator ignores its key, so all its runs would be the same. Draw every "
                "random number with jax.random, from that key, or use Model.from_numpy."
            )
        return simulator, outputs[-1]


def _is_ragged(node: object) -> bool:
    return isinstance(node, Ragged)


def _arrays(part: Any) -> Any:
    if not isinstance(part, Ragged):
        return kept_rounded(jnp.asarray(part))
    if part.length is None or np.ndim(part.length):
        raise TypeError(
            "A JAX simulator's Ragged needs a length: one number, of the rows that count."
        )
    return Ragged(_arrays(part.values), jnp.asarray(part.length))


def _described(path: str, part: Any) -> Part:
    values = part.values if _is_ragged(part) else part
    return Part(path, values.shape, values.dtype, is_ragged=_is_ragged(part))


def traced_constraint(constraint: Constraint | None, box: Box) -> Traced | None:
    if constraint is None:
        return None
    try:
        return Traced.of(
            lambda theta: jnp.asarray(constraint(box.whole(theta))).all(),
            box.coding.example,
            source=constraint,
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
