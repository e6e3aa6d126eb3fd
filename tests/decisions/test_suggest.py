import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.decisions.batches import Belief, choose

POOL = pd.DataFrame({"x": np.linspace(-3, 3, 301)})


@pytest.fixture(scope="module")
def run():
    x = np.concatenate([np.linspace(-2, -1, 30), np.linspace(1, 2, 30)])
    frame = pd.DataFrame({"x": x, "y": np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.05, 60)})
    return ppl.fit(frame, "y", inference="nngp")


def gaussian_belief(count):
    x = np.linspace(0, 1, 41)
    sd = 1 + x + np.sin(9 * x) / 3
    covariance = np.outer(sd, sd) * np.exp(-0.5 * (np.subtract.outer(x, x) / 0.15) ** 2) + 1e-9 * np.eye(41)
    draws = np.random.default_rng(0).multivariate_normal(3 * x, covariance, count)
    return Belief(3 * x[:, None], sd[:, None], draws[..., None]), covariance


def test_each_score_is_the_sd_given_those_chosen_before():
    belief, covariance = gaussian_belief(20_000)
    chosen, scores = choose(belief, "variance", 4, 2.0)
    for place, score in zip(chosen, scores, strict=True):
        assert score == pytest.approx(np.sqrt(np.diag(covariance).max()), rel=0.03)
        covariance = covariance - np.outer(covariance[place], covariance[place]) / covariance[place, place]


@pytest.mark.parametrize("strategy", ["variance", "ucb", "thompson"])
def test_a_batch_is_spread_out(run, strategy):
    chosen = ppl.suggest(run, POOL, strategy=strategy, n=3)
    assert np.diff(np.sort(chosen.x)).min() > 0.15
    pd.testing.assert_frame_equal(chosen, ppl.suggest(run, POOL, strategy=strategy, n=3))


def test_one_point_is_the_best_by_its_score(run):
    predicted = run.predict(POOL)
    assert ppl.suggest(run, POOL).index == [predicted.sd_function.idxmax()]
    assert ppl.suggest(run, POOL, strategy="ucb").score.item() == pytest.approx(
        (predicted["mean"] + 2 * predicted.sd_function).max()
    )
    lowest = ppl.suggest(run, POOL, strategy="ucb", minimize=True, exploration=1)
    assert lowest.score.item() == pytest.approx((predicted["mean"] - predicted.sd_function).min())


def test_the_whole_of_a_pool_can_be_taken(run):
    assert sorted(ppl.suggest(run, POOL[:30], n=30).index) == list(range(30))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "from 1 up"),
        ({"n": 400}, "Ask for fewer"),
        ({"strategy": "ei"}, "Choose from"),
        ({"minimize": True}, "no optimum"),
        ({"target": "z"}, "Name one"),
        ({"context": POOL}, "Only a neural process"),
    ],
)
def test_what_cannot_be_suggested_is_refused(run, arguments, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.suggest(run, POOL, **arguments)
