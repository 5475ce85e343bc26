"""Running an eager verb with a ledger, for Python simulators, budgets and progress bars."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax

from rankest_jax._arrays import as_count, is_staged
from rankest_jax._ledger import Ledger
from rankest_jax._types import Tree
from rankest_jax.inference import _checks
from rankest_jax.inference._progress import bar
from rankest_jax.inference._request import Request
from rankest_jax.model import Model

# From so many numbers in the data a search takes seconds, and calls back to Python cost little.
_LONG_SEARCH_SIZE = 5000


def metered[Verb: Callable[..., Any]](verb: Verb) -> Verb:
    """`verb(key, model, ...)`, with a ledger if the simulator is in Python."""

    @functools.wraps(verb)
    def call(key: Any, model: Any, *arguments: Tree, **options: Any) -> Any:
        inputs = key, arguments, options
        if not (isinstance(model, Model) and model.python_simulator) or is_staged(inputs):
            return verb(key, model, *arguments, **options)
        return _run(Ledger(), model, lambda model: verb(key, model, *arguments, **options))

    return cast(Verb, call)


def metered_search(
    run: Callable[[Request, Any], Any], request: Request, search: Any, budget: Any, progress: Any
) -> Any:
    """The `Estimate` from `run(request, search)`, with its runs counted if there is cause to."""
    _checks.check_progress(progress)
    model = request.model
    ledger = Ledger(math.inf if budget is None else as_count(budget, "max_simulations"))
    is_long = progress is None and request.data.size >= _LONG_SEARCH_SIZE
    if not (model.python_simulator or budget or progress or is_long):
        return run(request, search)
    # Devices that got different answers from a ledger would wait for one another for ever.
    if request.mesh or is_staged((dataclasses.replace(request, model=model.unprobed()), search)):
        if budget:
            raise ValueError(
                "max_simulations is kept in Python. Call this outside jit, vmap and grad, and "
                "without mesh=."
            )
        return run(request, search)
    with bar(progress, unit=" runs", unit_scale=True) as shown:
        ledger.on_runs = shown.update
        result = _run(
            ledger, model, lambda model: run(dataclasses.replace(request, model=model), search)
        )
    return result.with_simulations(ledger.used, ledger.is_spent)


def _run(ledger: Ledger, model: Model, work: Callable[[Model], Any]) -> Any:
    with model.charged_to(ledger) as charged:
        return jax.block_until_ready(work(charged))
