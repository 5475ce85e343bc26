"""Whether most of a simulator's work depends on θ alone, as in factoring a covariance.

Runs at one θ can then share that work.
"""

import collections
import math

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

_THETA, _KEY = 1, 2
# The work on θ alone must be so many times the rest. A loop is taken to make so many rounds.
_DOMINANT, _ROUNDS = 20, 10


def has_shared_work(jaxpr: Jaxpr, key_place: int, parameters: int) -> bool:
    """The inputs hold the key at `key_place`, and then so many leaves of θ."""
    sources = [0] * len(jaxpr.invars)
    sources[key_place : key_place + 1 + parameters] = [_KEY, *[_THETA] * parameters]
    work = collections.Counter[int]()
    _tally(jaxpr, sources, work)
    return work[_THETA] > _DOMINANT * (work[_KEY] + work[_KEY | _THETA])


def _tally(jaxpr: Jaxpr, inputs: list[int], work: collections.Counter[int]) -> list[int]:
    """Adds each step's work under what it depends on, and gives what the outputs depend on."""
    sources = dict(zip(jaxpr.invars, inputs, strict=True))

    def source(atom: Var | Literal) -> int:
        return 0 if isinstance(atom, Literal) else sources.get(atom, 0)

    for step in jaxpr.eqns:
        own = list(map(source, step.invars))
        if step.primitive.name == "jit":
            outputs = _tally(step.params["jaxpr"], own, work)
        else:
            joint = _THETA * any(s & _THETA for s in own) | _KEY * any(s & _KEY for s in own)
            outputs = [joint] * len(step.outvars)
            work[joint] += _work(step)
        sources |= zip(step.outvars, outputs, strict=True)
    return list(map(source, jaxpr.outvars))


def _work(step: JaxprEqn) -> int:
    """The numbers that it computes."""
    inner = sum(_work(part) for body in jaxprs_in_params(step.params) for part in body.eqns)
    rounds = step.params.get("length", _ROUNDS if step.primitive.name == "while" else 1)
    return rounds * inner + sum(math.prod(getattr(v.aval, "shape", ())) for v in step.outvars)
