"""Importance and effects, against functions whose effects are known."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.cli.main import main
from ppl_models.diagnostics import effects


def table(correlation, rows=150):
    """`noise` has no effect. It follows `a`, as does `twin`, which has one."""
    rng = np.random.default_rng(0)
    a, *others = rng.normal(size=(3, rows))
    twin, noise = (correlation * a + (1 - correlation**2) ** 0.5 * other for other in others)
    kind = rng.integers(2, size=rows)
    y = 100 + 10 * (np.tanh(2 * a) + 0.5 * twin + 0.6 * kind + rng.normal(0, 0.1, rows))
    return pd.DataFrame(
        {"noise": noise, "a": 5 + 2 * a, "twin": twin, "$kind$": np.array(["p", "q"])[kind], "y": y}
    )


@pytest.mark.parametrize(
    ("inference", "correlation"),
    [("nngp", 0.0), ("nngp", 0.95), pytest.param("auto", 0.95, marks=pytest.mark.slow)],
)
def test_it_finds_a_known_effect_and_ranks_noise_last(inference, correlation):
    rows = table(correlation)
    found = ppl.explain(ppl.fit(rows, "y", inference=inference))
    assert list(found.importance.index) == ["a", "twin", "$kind$", "noise"]
    truth = [10 * np.tanh(rows.a - 5).std(), 5 * rows.twin.std(), 3.0, 0.0]
    np.testing.assert_allclose(found.importance.importance, truth, atol=0.9)
    curve = found.effects[found.effects.input == "a"].astype({"value": float})
    true = 10 * (np.tanh(curve.value - 5) - np.tanh(rows.a - 5).mean())
    assert np.sqrt(np.mean((curve.effect - true) ** 2)) < 1
    assert true.between(curve.lower - 0.2, curve.upper + 0.2).mean() > 0.7
    kinds = found.effects[found.effects.input == "$kind$"].set_index("value").effect
    assert kinds["q"] - kinds["p"] == pytest.approx(6, abs=0.5)


def test_an_input_that_acts_only_with_another_is_important_and_has_no_effect():
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    found = effects.of_number(lambda x: np.prod(x, axis=1)[None, :, None], x, 0, np.random.default_rng(0))
    assert found.importance.item() == pytest.approx(1 / 3, rel=0.1)
    assert np.abs(found.draws).max() < 0.1


def test_the_band_widens_across_a_gap_between_dates():
    rows, start, day = ppl.example("gap"), pd.Timestamp("2020-01-01"), pd.Timedelta(days=1)
    run = ppl.fit(rows.assign(dose=start + rows.dose * day), "response", inference="nngp")
    curve = ppl.explain(run).effects
    width, dose = curve.upper - curve.lower, (pd.to_datetime(curve.value) - start) / day
    assert width[dose.between(4.5, 5.5)].min() > 2 * width[dose.between(1, 2)].max()


def test_the_plot_has_each_panel_and_says_which_rows_it_scored(tmp_path):
    rows = table(0.0)
    rows.loc[:5, "twin"] = np.nan
    (run := ppl.fit(rows[:100], "y", inference="nngp")).save(tmp_path / "run.nc")
    ranked, predicted, _, *panels = ppl.plot_network(run, test=rows[100:], count=3).axes
    assert [label.get_text() for label in ranked.get_yticklabels()] == ["a", "twin", "$kind$", "noise"]
    assert predicted.get_title("left") == "Predictions of the test rows"
    np.testing.assert_allclose(np.sort(predicted.lines[0].get_ydata()), np.sort(rows.y[100:]))
    assert [panel.get_xlabel() for panel in panels] == ["a", "twin", "$kind$"]
    with pytest.raises(SystemExit, match="0"):
        main(["plot", str(tmp_path / "run.nc"), "--out", str(tmp_path / "run.png")])
    assert plt.imread(tmp_path / "run.png").std() > 0.05
    plt.close("all")
