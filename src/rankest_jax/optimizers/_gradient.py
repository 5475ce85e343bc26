"""Any optax optimiser on the objective's true gradient."""

import dataclasses

import jax
lazy import optax

from rankest_jax._backend.types import Key
from rankest_jax.optimizers._descent import DEFAULT_STEPS, Descent
from rankest_jax.optimizers._loop import Optimizer, State
from rankest_jax.optimizers._objective import Objective

type Transformation = optax.GradientTransformation


@dataclasses.dataclass(frozen=True)
class Gradient(Descent):
    optax_optimizer: Transformation | None

    def value_and_slope(
        self, key: Key, objective: Objective, state: State
    ) -> tuple[jax.Array, jax.Array]:
        value, slope = jax.value_and_grad(objective.value)(state.point)
        if objective.eager_values:
            # That is where runs are counted.
            value = objective.values(state.point[None])[0]
        return value, slope * state.scale

    def transformation(self) -> optax.GradientTransformation:
        return self.optax_optimizer or super().transformation()


def gradient(
    optax_optimizer: optax.GradientTransformation | None = None, *, steps: int = DEFAULT_STEPS
) -> Optimizer:
    """An optax optimiser on the gradient. The simulator must be smooth in θ for a fixed key.

    Args:
        optax_optimizer: Such as `optax.adam(0.1)` or `optax.lbfgs()`; by default, Adam with a short
            memory. It works in units where 1 is a noticeable move, and the loop lengthens or
            shortens its steps by their success. Reuse one object to reuse the compiled loop.
        steps: The most steps to take.
    """
    if not (optax_optimizer is None or isinstance(optax_optimizer, optax.GradientTransformation)):
        raise TypeError(
            f"Pass an optax optimiser, such as optax.adam(0.1); got {optax_optimizer!r}."
        )
    return Gradient(steps, optax_optimizer)
