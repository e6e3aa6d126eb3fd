import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.data.query import SUMMARIES
from ppl_models.runs import many_rows
from ppl_models.runs.interpolation import interpolated

LAYOUTS = {
    "a box": lambda rng: rng.uniform(-2, 2, (8000, 2)),
    "a line": lambda rng: rng.normal(size=(8000, 1)) * [1, 2],
    "a few distinct rows": lambda rng: rng.integers(2, size=(8000, 2)).astype(float),
    "one row": lambda rng: np.ones((8000, 2)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_smooth_function_is_within_the_tolerance_from_few_exact_rows(layout):
    x, asked = LAYOUTS[layout](np.random.default_rng(0)), []
    truth = np.column_stack([np.sin(x[:, 0]) * x[:, 1], np.cos(x.sum(axis=1))])
    found = interpolated(
        x, lambda rows: asked.extend(rows) or truth[rows], lambda values: np.full_like(values, 0.005)
    )
    np.testing.assert_allclose(found, truth, atol=0.005)
    assert len(asked) < len(x) / 4


def test_values_that_are_not_smooth_are_exact():
    x, truth = np.split(np.random.default_rng(0).normal(size=(3000, 4)), 2, axis=1)
    found = interpolated(x, truth.__getitem__, lambda values: np.full_like(values, 0.01))
    np.testing.assert_allclose(found, truth, atol=1e-4)


@pytest.mark.parametrize("target", ["y", pytest.param(["y", "z"], marks=pytest.mark.slow)], ids=str)
def test_many_rows_are_predicted_within_a_hundredth_of_an_sd(target, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(-2, 2, (100, 2)), columns=["a", "b"])
    rows = rows.assign(y=np.exp(np.sin(rows.a) + rows.b / 2 + 0.2 * rng.normal(size=100)))
    rows = rows.assign(z=rows.a + rng.normal(size=100))
    run = ppl.fit(rows, target, inputs=["a", "b"], settings={"model.width": 8, "inference.auto.draws": 200})
    new = pd.DataFrame(rng.uniform(-2.3, 2.3, (6000, 2)), columns=["a", "b"])
    new.loc[3, "a"], new.loc[7, "b"] = np.nan, 60.0
    quick = run.predict(new)
    monkeypatch.setattr(many_rows, "_FEWEST_ROWS", np.inf)
    exact = run.predict(new)
    assert run.preprocessor.target.warp
    assert not quick.equals(exact)
    for prefix in [""] if target == "y" else ["y_", "z_"]:
        names = [prefix + name for name in SUMMARIES]
        assert (quick[names] - exact[names]).abs().div(exact[f"{prefix}sd"], axis=0).to_numpy().max() < 0.01
        assert quick.loc[[3, 7], names].to_numpy() == pytest.approx(exact.loc[[3, 7], names].to_numpy())


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning", "ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("case", ["a share far beyond the rows", "a few unusual error bars"])
def test_rows_whose_summaries_have_kinks_are_not_interpolated(case, monkeypatch):
    rng, model = np.random.default_rng(0), {"width": 8}
    rows = pd.DataFrame({"a": rng.uniform(-2, 2, 100)})
    rows["y"] = 1 / (1 + np.exp(-2 * rows.a - 0.4 * rng.normal(size=100)))
    new = pd.DataFrame({"a": np.linspace(-12, 12, 6000)})
    if "bars" in case:
        rows["e"], model["noise_column"], new["e"] = 0.1, "e", np.where(new.index % 600 == 7, 0.05, 0.1)
    run = ppl.fit(rows, "y", model=model, inference="map", settings={"inference.map.max_steps": 1000})
    quick = run.predict(new)[list(SUMMARIES)]
    monkeypatch.setattr(many_rows, "_FEWEST_ROWS", np.inf)
    exact = run.predict(new)[list(SUMMARIES)]
    assert (quick - exact).abs().le(0.01 * exact.sd + 1e-12, axis=0).all(axis=None)
