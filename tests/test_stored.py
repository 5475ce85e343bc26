"""What users pickled opens whole, and what they pickle now names only public classes."""

import copy
import importlib
import io
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from stored import make_format_1 as made

import rankest_jax as rk

FOLDER = Path(__file__).parent / "stored/format_1"
CONTENTS = json.loads((FOLDER / "contents.json").read_text())


def opened(name):
    return rk.load(FOLDER / f"{name}.pickle")


@pytest.mark.parametrize("name", CONTENTS)
def test_format_1_opens_whole(name):
    stored, result = CONTENTS[name], opened(name)
    found = made.contents(result)
    assert found["text"] == stored["text"]
    if isinstance(result, rk.Estimate):
        assert not np.any(result.pattern)
        found["sums"] = made.contents((copy.replace(result, pattern=None),))["sums"]
    if name.startswith("gauss_newton"):
        # All from its best point to its key, and its path. It needs no more to go on.
        found, stored = ([*sums[1:9], *sums[-2:]] for sums in (found["sums"], stored["sums"]))
        np.testing.assert_allclose(found, stored, rtol=1e-12)
    else:
        np.testing.assert_allclose(found["sums"][: len(stored["sums"])], stored["sums"], rtol=1e-12)


def test_results_of_format_1_have_all_their_parts():
    fit, study = opened("fit"), opened("coverage")
    assert opened("estimate").theta[0]["mu"] == pytest.approx(1, abs=0.1)
    assert list(fit.to_frame().index) == list(fit.intervals) == ["mu", "twice"]
    assert fit.trace.theta["mu"][-1] == fit.theta["mu"] and fit.simulations > 0
    assert fit.exact and fit.stderr is None
    assert study.figures.width["mu"] > 0 and opened("region").grid["mu"][-1] == 2


@pytest.mark.parametrize("name", ["kiefer_wolfowitz", "spsa", "gradient"])
def test_a_state_of_format_1_resumes_the_same_run(name):
    optimizer = getattr(rk.optimizers, name)(steps=4)
    whole, _ = rk.optimizers.minimize(made.KEY, optimizer, made.BOWL, [0.9, 0.6])
    np.testing.assert_allclose(optimizer.step(made.BOWL, opened(name)[0]).point, whole.point, 1e-5)


def test_a_gauss_newton_state_of_format_1_goes_on_to_the_root():
    model, data = made.gauss_newton_problems()["handful"]
    objective = rk.objective(
        made.KEY, model, data, reference=rk.references.simulated_score(n_extra=1)
    )
    state = jax.lax.while_loop(
        lambda state: ~state.converged & (state.iteration < 50),
        lambda state: rk.optimizers.gauss_newton().step(objective, state),
        opened("gauss_newton_handful")[0],
    )
    assert state.converged and model.from_unit(state.best_point)["mu"] == pytest.approx(1, abs=0.3)


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("rankest_jax"):
            assert module in ("rankest_jax", "rankest_jax.optimizers"), (module, name)
            assert name in importlib.import_module(module).__all__
        return super().find_class(module, name)


def test_a_new_pickle_of_each_kind_names_only_public_classes():
    for name, result in made.results():
        again = PublicOnly(io.BytesIO(pickle.dumps(result))).load()
        np.testing.assert_equal(made.contents(again), made.contents(result))
        if name == "gauss_newton_rows":
            break
    with pytest.raises(AssertionError, match="inference"):
        PublicOnly(io.BytesIO((FOLDER / "fit.pickle").read_bytes())).load()
