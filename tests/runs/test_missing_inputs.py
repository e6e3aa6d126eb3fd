"""A prediction averages over what an unknown input could have been."""

import numpy as np
import pandas as pd
import pytest
from support import FIXED, Linear, sine_table

import ppl_models as ppl

LINEAR = Linear(rows=1003)


def rows_of(count, seed):
    rng = np.random.default_rng(seed)
    table = sine_table(count, seed).assign(site=rng.choice(["a", "b", "c"], count))
    return table.assign(y=table.y + table.site.map({"a": 0, "b": 3, "c": 6}))


def fit(table):
    model = {"activation": "relu", "noise": 0.1, "weight_scale": 4, "bias_scale": 2}
    return ppl.fit(table, "y", model=model, inference="nngp")


@pytest.mark.parametrize("inference", ["nngp", "laplace", "svi"])
def test_a_linear_model_gives_the_conditional_mean_and_variance(inference):
    """Given b, a has the mean 0.5 + 0.8 b and the sd 0.6, and its slope is 1."""
    targets = pd.DataFrame({"a": np.nan, "b": [-1.0, 0.0, 1.0]})
    predicted = LINEAR.fit(inference).predict(targets)
    np.testing.assert_allclose(predicted["mean"], 0.5 + 0.8 * targets.b - 2 * targets.b + 0.5, atol=0.08)
    np.testing.assert_allclose(predicted.sd, np.hypot(0.6, FIXED["noise"]), rtol=0.07)


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("unknown", [{"x": np.nan}, {"site": "d"}, {"site": None, "x": np.nan}], ids=str)
def test_intervals_cover_the_truth_and_do_not_depend_on_other_rows(unknown):
    run, new = fit(rows_of(150, 0)), rows_of(200, 1)
    mixed = pd.concat([new.assign(**unknown), new]).sample(frac=1, random_state=0)
    predicted, score = run.predict(mixed), run.score(new.assign(**unknown))
    assert 0.84 < score.coverage < 0.97
    assert score.log_likelihood > -np.log(new.y.std() * 4.14)  # a constant's
    assert run.score(mixed).coverage == predicted.y.between(predicted.lower, predicted.upper).mean()
    pd.testing.assert_frame_equal(run.predict(mixed[:5]), predicted[:5])


def test_gaps_in_training_are_imputed_too_unless_they_mean_something(tmp_path):
    table, new = rows_of(150, 0), rows_of(200, 1).assign(x=np.nan)
    fit(table.assign(x=table.x.mask(table.index < 2))).save(tmp_path / "run.nc")
    assert ppl.load(tmp_path / "run.nc").score(new).coverage > 0.84
    telling = table.assign(x=table.x.mask(table.index < 10), y=table.y + 5 * (table.index < 10))
    assert np.mean(fit(telling).predict(new)["mean"] - new.y) > 4


def test_a_run_without_its_rows_and_a_classifier_average_too(tmp_path):
    table = sine_table().assign(y=lambda rows: rows.x > 1)
    run = ppl.fit(table, "y", model={"depth": 0, "weight_scale": 5, "bias_scale": 5}, inference="laplace")
    run.save(tmp_path / "run.nc", training_rows=False)
    for classifier in (run, ppl.load(tmp_path / "run.nc")):
        assert classifier.predict({"x": [np.nan]}).p_true.item() == pytest.approx(table.y.mean(), abs=0.07)


def test_a_blank_is_no_candidate_and_no_point_to_compare_at():
    run, pool = fit(rows_of(150, 0)), pd.DataFrame({"x": [np.nan, 0.0, 1.0], "site": ["a", "new", "b"]})
    with pytest.warns(ppl.DataWarning):
        assert ppl.suggest(run, pool, n=2).site.tolist() == ["new", "b"]
    with pytest.raises(ppl.InputError, match="blank input"):
        ppl.compare(run, run, at=pool[:1])
