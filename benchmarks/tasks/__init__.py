"""The one table of benchmark tasks."""

import functools

import jax

from tasks.further import FURTHER
from tasks.kinds import KINDS
from tasks.regression import REGRESSIONS
from tasks.structured import STRUCTURED
from tasks.textbook import NO_LIKELIHOOD, TEXTBOOK
from tasks.unseen import UNSEEN

TASKS = TEXTBOOK | NO_LIKELIHOOD | FURTHER | STRUCTURED | UNSEEN | KINDS | REGRESSIONS


@functools.lru_cache(maxsize=2)
def built(name):
    """The task's model, and a function from a key to a data set at its true θ."""
    task = TASKS[name]
    model = task.make()
    simulate, theta = jax.jit(model.simulate), task.theta(model)
    return model, lambda key: task.with_gaps(jax.device_get(simulate(key, theta)))
