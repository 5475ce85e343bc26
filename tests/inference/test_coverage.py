import jax
import numpy as np
import oracles
import pytest
from examples import KEY, failing_on_large_means
from scipy import stats

import rankest_jax as rk
from rankest_jax.inference import _calls
from rankest_jax.simulation.runs import Runs

MODEL = rk.Model(lambda key, t: t["mu"] + jax.random.normal(key, (16,)), {"mu": (-5, 5)})
MEAN = rk.references.custom(lambda theta, x: (x.mean() - theta["mu"]) ** 2)


@pytest.mark.optimised
def test_the_rate_is_the_level_and_is_the_same_in_pieces_and_under_jit(capsys):
    model = rk.Model(failing_on_large_means, {"mu": (-5, 5)})

    def study(key, progress):
        options = {"repeats": 1501, "level": 0.8, "reference": MEAN, "progress": progress}
        return rk.coverage(key, model, {"mu": 1.0}, m=200, **options)

    eager = study(KEY, progress=True)
    assert "1501/1501" in capsys.readouterr().err
    covered = int((eager.ranks <= 160).sum())
    assert stats.binomtest(covered, 1501, 0.8).pvalue > oracles.FALSE_ALARM
    assert eager.rate == pytest.approx(covered / 1501, abs=1e-3)
    assert eager.error == pytest.approx(np.sqrt(0.8 * 0.2 / 1501), rel=0.05)
    assert "80% region" in str(eager)

    np.testing.assert_array_equal(jax.jit(lambda: study(KEY, progress=True))().ranks, eager.ranks)
    assert not capsys.readouterr().err
    with pytest.raises(ValueError, match="intervals=True"):
        eager.figures  # noqa: B018


@pytest.mark.optimised
def test_the_figures_for_a_normal_mean_are_the_textbook_ones():
    study = rk.coverage(KEY, MODEL, {"mu": 1.0}, repeats=150, intervals=True, m=200, reference=MEAN)
    # `fit` rounds each end outward by 2% of the width.
    covered, level = round(150 * float(study.figures.coverage["mu"])), stats.chi2.cdf(2.04**2, 1)
    assert stats.binomtest(covered, 150, level).pvalue > oracles.FALSE_ALARM
    expected = [1.04 * 2 * 1.96 / 4, 0, 1 / 4]
    for figure, error, known in zip(study.figures[1:], study.errors[1:], expected, strict=True):
        assert abs(figure["mu"] - known) < 3.3 * error["mu"]
    assert study.errors.bias["mu"] == pytest.approx(0.25 / 150**0.5, rel=0.15)
    assert study.errors.rmse["mu"] == pytest.approx(0.25 / 300**0.5, rel=0.3)
    assert study.ok_rate == 1 and study.to_frame()["width"]["mu"] == study.figures.width["mu"]


def test_a_theta_where_every_run_fails_is_refused():
    model = rk.Model(lambda key, t: MODEL.simulate(key, t) + t["mu"] ** 0.5, MODEL.bounds)
    with pytest.raises(ValueError, match="Every run"):
        rk.coverage(KEY, model, {"mu": -1.0}, repeats=5, m=20, reference=MEAN)


def test_a_long_job_on_an_accelerator_is_compiled_whole_with_the_same_ranks(request, monkeypatch):
    def ranks():
        options = {"m": 20, "reference": MEAN, "progress": False}
        study = rk.coverage(KEY, MODEL, {"mu": 1.0}, repeats=30, **options)
        region = rk.region(KEY, MODEL, np.ones(16), grid={"mu": np.linspace(0, 2, 99)}, **options)
        return study.ranks.tolist(), region.ranks.tolist()

    expected = ranks()
    request.getfixturevalue("accelerator_blocking")
    monkeypatch.setattr(_calls, "_MANY_PIECES", 2)
    monkeypatch.setattr(Runs, "_draw_on_host", None)
    assert ranks() == expected
