import numpy as np
import pandas as pd
import pytest
from scipy.stats import skew

from ppl_models.data.series.pieces import choose_span
from ppl_models.data.series.training_table import SeriesRoles, TrainingTable
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError
from ppl_models.models.processes.settings import SeriesSettings

RNG = np.random.default_rng(0)
DAY, SERIES = RNG.uniform(0, 10, 2400), np.arange(2400) // 24
CURVE = np.sin(DAY / 2 + RNG.uniform(0, 6, 100)[SERIES]) + 0.5 * RNG.normal(size=100)[SERIES]
NOISY = CURVE + 0.3 * RNG.normal(size=2400)


def encoding(y, **settings):
    frame = pd.DataFrame({"id": SERIES, "day": DAY, "y": y})
    table = TrainingTable.of(frame, SeriesRoles(["y"], ["id"], ["day"], [], []), DataSettings())
    span = choose_span([table.places[rows] for rows in table.series])
    return table.encoding(span, [], SeriesSettings(**settings).traits())


@pytest.mark.parametrize(
    ("y", "likelihood", "is_warped"),
    [
        (NOISY, "gaussian", False),
        (np.round(100 + 10 * NOISY), "gaussian", False),
        (np.exp(NOISY), "gaussian", True),
        (np.exp(NOISY) - 7, "gaussian", True),
        (CURVE + 0.2 * RNG.standard_t(2, 2400), "student-t", False),
        (RNG.poisson(np.exp(1 + CURVE)), "negative-binomial", False),
        (np.exp(NOISY) * (RNG.logistic(CURVE) > 0), "hurdle", True),
    ],
    ids=["normal", "rounded", "log-normal", "skewed", "outliers", "counts", "zeros"],
)
def test_the_likelihood_and_the_warp_follow_from_the_data(y, likelihood, is_warped):
    found = encoding(y)
    assert (found.likelihood, bool(found.target.warp)) == (likelihood, is_warped)
    if is_warped and likelihood == "gaussian":
        assert abs(skew(found.target.to_model(y))) < 0.3 < skew(y)


@pytest.mark.parametrize("y", [NOISY > 0, 1.0 * (NOISY > 0), np.where(NOISY > 0, "up", "down")])
def test_labels_and_zeros_and_ones_are_classes(y):
    assert len(encoding(y).target.outputs) == 2


@pytest.mark.parametrize("settings", [{"warp": False}, {"likelihood": "gaussian"}, {"preset": "thesis"}])
def test_a_user_who_chooses_gets_just_that(settings):
    found = encoding(np.exp(NOISY) * (NOISY > 0), **settings)
    assert (found.likelihood, found.target.warp) == ("gaussian", None)


@pytest.mark.parametrize(
    ("likelihood", "message"), [("poisson", "takes counts"), ("hurdle", "never negative")]
)
def test_a_likelihood_that_the_values_rule_out_is_refused(likelihood, message):
    with pytest.raises(InputError, match=message):
        encoding(NOISY, likelihood=likelihood)
