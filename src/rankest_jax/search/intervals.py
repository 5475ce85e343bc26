"""The searches behind `fit`, and the choice between exact and approximate ends."""

import numpy as np

from rankest_jax._backend.loops import Exhausted
from rankest_jax.references._tests import Tests
from rankest_jax.search import approximate
from rankest_jax.search.ends import exact_ends
from rankest_jax.search.estimate import Found, Search, find
from rankest_jax.search.linearisation import FEWEST_RUNS
from rankest_jax.search.projection import projected_ends
from rankest_jax.search.targets import Ends, Targets

# Exact ends are begun if the budget has so many tests left for each. A test is its m slots and
# about so many further runs. Seeking all modes costs about as much as two ends.
_TESTS_PER_END, _RUNS_BEYOND_SLOTS, _ENDS_FOR_MODES = 3, 200, 2


def find_intervals(
    tests: Tests, search: Search, targets: Targets, max_rank: int, exact: bool
) -> tuple[Found, Ends]:
    budget, is_score = tests.runs.budget, tests.problem.is_score
    end_cost = _TESTS_PER_END * (tests.m + _RUNS_BEYOND_SLOTS)
    steps = targets.ends * approximate.STEPS
    all_modes = budget.limit > (targets.ends + _ENDS_FOR_MODES + 1) * end_cost
    all_modes &= exact or tests.model.python_simulator is None
    found = find(tests, search, all_modes, steps * approximate.FEWEST_RUNS_PER_STEP * is_score)
    left, none = budget.limit - budget.used, _no_ends(targets)
    if found.verdict is None:
        return found, none
    if not is_score:
        ends = projected_ends(tests, found, targets, max_rank)
        return found, none if budget.is_spent else ends
    assert found.roots is not None
    if exact and left >= targets.ends * end_cost:
        return found, exact_ends(tests, found.roots, found.best, targets, max_rank)
    if (count := int(min(left / steps, approximate.RUNS_PER_STEP))) < FEWEST_RUNS:
        budget.is_spent = True
        return found, none
    try:
        return found, approximate.approximate_ends(
            tests, found.roots, found.best, targets, max_rank / tests.m, count
        )
    except Exhausted:
        return found, none


def _no_ends(targets: Targets) -> Ends:
    never = np.zeros(targets.ends, bool)
    return Ends(np.full(targets.ends, np.nan), never[0], never[0], np.nan, never[0], never)
