"""Opening what any release has pickled."""

import os
import pickle
from typing import Any

from rankest_jax.optimizers import Path, State
from rankest_jax.optimizers._gauss_newton import fresh_memory
from rankest_jax.results.coverage import Coverage
from rankest_jax.results.estimate import Estimate, Status, Trace
from rankest_jax.results.fit import Fit
from rankest_jax.results.region import Region
from rankest_jax.results.samples import Samples
from rankest_jax.simulation.layout import Layout


class _Retired:
    """Takes the place of the classes that a Gauss-Newton state of format 1 held in its memory."""

    def __new__(cls, *fields: object) -> _Retired:
        return super().__new__(cls)


class _OldState(State):
    def __new__(cls, *fields: Any) -> Any:
        state = State(*fields)
        if not isinstance(state.memory, _Retired):
            return state
        return state._replace(point=state.best_point, memory=fresh_memory(state.best_point))


# Format 1 names each class by the private module that then held it.
_MOVED = {
    kind.__name__: kind
    for kind in (Coverage, Estimate, Fit, Layout, Path, Region, Samples, Status, Trace)
} | {"State": _OldState}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "rankest_jax.parameters" or (
            module.startswith("rankest_jax.") and "._" in module
        ):
            is_memory = module.startswith("rankest_jax.references.") or name in (
                "Memory",
                "Linearisation",
                "Site",
            )
            if is_memory or name in _MOVED:
                return _Retired if is_memory else _MOVED[name]
        return super().find_class(module, name)


def load(path: str | os.PathLike[str]) -> Any:
    """What was pickled to `path` by any release: results and optimiser states, in any container.

    A `Fit` from before standard errors has `None` for them. A Gauss-Newton state from then goes on
    from its best point. As with `pickle.load`, open only files that you trust.
    """
    with open(path, "rb") as file:
        return _Unpickler(file).load()
