"""What would go wrong on a GPU alone, read from the programs that it would be given."""

import jax
import pytest
from examples import KEY

import rankest_jax as rk


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        (rk.models.ma2(), None),
        (rk.models.bivariate_normal(), rk.references.mmd(exact_up_to=0)),
    ],
)
def test_a_fit_keeps_full_precision_and_stays_on_the_device(accelerator_blocking, model, reference):
    fit = jax.jit(lambda data: rk.fit(KEY, model, data, reference=reference))
    program = fit.lower(model.output.sample).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert "callback" not in program
