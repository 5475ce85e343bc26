"""Random keys that do not depend on θ, and batches of simulated data sets drawn from them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._arrays import as_floats
from rankest_jax._autodiff import derivative_of, frozen
from rankest_jax.model import Model
from rankest_jax.parameters import Theta

ATTEMPTS = 10
"""How often a run is tried before it is given up."""

# Users often make their data from the key that they pass in, or from a split of it.
# `split(key, n)[i]` equals `fold_in(key, i)`, and no real split reaches this index.
_SALT = 0xC0FFEE42


class Streams(NamedTuple):
    """Independent keys for each use of randomness."""

    slots: jax.Array
    pilot: jax.Array
    ties: jax.Array
    order: jax.Array
    optimizer: jax.Array

    @classmethod
    def of(cls, key: jax.Array) -> "Streams":
        return cls(*jax.random.split(jax.random.fold_in(key, _SALT), len(cls._fields)))

    def slot_keys(self, m: int) -> jax.Array:
        """For each slot, the keys of its alternative, its extra sample and its statistic.

        A larger m keeps the keys of a smaller one.
        """
        return jax.random.split(self.slots, (m, 3))


class Draws(NamedTuple):
    samples: jax.Array
    """Floats, one data set for each key. One that failed is all zeros."""
    succeeded: jax.Array


def output_type(model: Model) -> jax.ShapeDtypeStruct:
    """The shape and type of one run. A simulator that cannot give separate runs is refused."""

    def run(key: jax.Array, model: Model) -> jax.Array:
        return model.simulate(key, model.box.layout.unflatten(model.box.low))

    try:
        program, output = jax.make_jaxpr(run, return_shape=True)(jax.random.key(0), model)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            "The simulator must be written in JAX: use jax.numpy and jax.random, and jnp.where or "
            "jax.lax.cond in place of `if` on θ. Sizes belong in a closure, not in args."
        ) from error
    key = program.jaxpr.invars[0]
    if not any(operand is key for step in program.eqns for operand in step.invars):
        raise ValueError(
            "The simulator ignores its key, so all its runs would be the same. Draw every random "
            "number with jax.random, from that key."
        )
    return output


def draw(model: Model, theta: Theta, keys: jax.Array) -> Draws:
    """A data set for each of `keys`, conditioned on success, as the observed one is."""
    shape, keys = keys.shape, keys.ravel()

    def run(inputs: tuple[Model, Theta], keys: jax.Array, attempts: Any) -> jax.Array:
        # The generator is a cipher, so keys that differ in any bit are independent. `fold_in`
        # would add a run of the cipher to compile wherever this is called.
        words = jax.random.key_data(keys) ^ jnp.uint32(attempts)[..., None]
        keys = jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys))
        samples = jax.vmap(inputs[0].simulate, (0, None))(keys, inputs[1])
        return as_floats(samples, "The simulator's output")

    def try_again(state: Any) -> Any:
        attempt, samples, attempts, succeeded = state
        runs = run(frozen((model, theta)), keys, attempt)
        fresh = ~succeeded & jax.vmap(lambda sample: jnp.isfinite(sample).all())(runs)
        samples = jax.vmap(jnp.where)(fresh, runs, samples)
        return attempt + 1, samples, jnp.where(fresh, attempt, attempts), succeeded | fresh

    def unfinished(state: Any) -> jax.Array:
        return (state[0] < ATTEMPTS) & _in_any_batch_member(~state[3].all())

    empty = jnp.zeros_like(jax.eval_shape(run, (model, theta), keys, 0))
    start = (0, empty, jnp.zeros(len(keys), int), jnp.zeros(len(keys), bool))
    _, samples, attempts, succeeded = frozen(jax.lax.while_loop(unfinished, try_again, start))

    # The loop has no reverse-mode derivative, so that comes from the accepted runs made anew. A
    # failed one borrows another's, since its own NaN would survive being multiplied by zero.
    source = jnp.where(succeeded, jnp.arange(len(keys)), succeeded.argmax())
    samples += derivative_of(run((model, theta), keys[source], attempts[source]))
    return Draws(samples.reshape(shape + samples.shape[1:]), succeeded.reshape(shape))


@jax.custom_batching.custom_vmap
def _in_any_batch_member(flag: jax.Array) -> jax.Array:
    """`flag`, or under `vmap` one flag for the whole batch.

    That keeps the attempt counter, and so the random numbers, shared by a batch of θ.
    """
    return flag


@_in_any_batch_member.def_vmap
def _any_over_batch(size: int, mapped: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_batch_member(flags.any()), False


class Pilot(NamedTuple):
    """Simulations that are independent of all m slots, for a reference variable to tune on."""

    model: Model
    keys: jax.Array
    sample: jax.ShapeDtypeStruct
    """The shape and type of one data set."""

    def draw(self, theta: Theta) -> Draws:
        return draw(self.model, theta, self.keys)
