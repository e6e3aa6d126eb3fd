"""Series under each likelihood, where the truth is one distribution for each series."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import public_file, slow

import ppl_models as ppl

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

SMALL = {"model.width": 16, "model.depth": 2, "train.optimiser": "adam", "train.learning_rate": 0.01}
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"id": np.arange(4000) // 20, "day": RNG.uniform(0, 1, 4000)})
LEVEL = RNG.normal(size=200)[FRAME.id]


def draw(name):
    """Values, and their log density given the series' level."""
    if name == "categorical":
        chances = (
            np.exp(np.outer(LEVEL, [-2, 0, 2])) / np.exp(np.outer(LEVEL, [-2, 0, 2])).sum(axis=1)[:, None]
        )
        y = (np.random.default_rng(1).random((4000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
        return np.array(["a", "b", "c"])[y], np.log(chances[np.arange(4000), y])
    truth = {
        "student-t": stats.t(3, LEVEL, 0.3),
        "poisson": stats.poisson(np.exp(1 + LEVEL)),
        "negative-binomial": stats.nbinom(4, 4 / (4 + np.exp(1 + LEVEL))),
        "hurdle": stats.lognorm(0.4, scale=np.exp(LEVEL)),
        "bernoulli-gamma": stats.gamma(6, scale=np.exp(LEVEL)),
    }[name]
    y = truth.rvs(random_state=1)
    density = truth.logpmf(y) if hasattr(truth.dist, "pmf") else truth.logpdf(y)
    if name not in ("hurdle", "bernoulli-gamma"):
        return y, density
    is_wet = np.random.default_rng(2).random(4000) < 0.7
    return y * is_wet, np.where(is_wet, density + np.log(0.7), np.log(0.3))


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("categorical", "cnp"),
        *(
            slow(name, "cnp")
            for name in ("student-t", "poisson", "hurdle", "bernoulli-gamma", "negative-binomial")
        ),
        *(slow(name, "lnp") for name in ("student-t", "negative-binomial", "hurdle", "categorical")),
    ],
)
def test_it_comes_near_the_truth_and_its_draws_keep_to_the_support(name, model, tmp_path):
    y, density = draw(name)
    frame, settings = FRAME.assign(y=y), SMALL | {"model.likelihood": name, "train.steps": 500}
    ppl.fit(frame[:3000], "y", series="id", coords="day", model=model, settings=settings).save(
        tmp_path / "run.nc"
    )
    run, context, targets = ppl.load(tmp_path / "run.nc"), frame[3000::2], frame[3001::2]
    score = run.score(targets, context=context)
    assert -0.2 < score.log_likelihood - density[3001::2].mean() < 0.01
    # Jointly, a latent also learns the series' level from the other targets, which the truth is told.
    assert score.log_likelihood - 0.06 < score.joint_log_likelihood < density[3001::2].mean() + 0.01
    predicted = run.predict(targets, context=context, draws=2, smooth=name == "categorical")
    if name == "categorical":
        assert (predicted.label == targets.y).mean() == score.accuracy
        np.testing.assert_allclose(predicted.filter(like="draw_1").sum(axis=1), 1, atol=1e-5)
        assert len(ppl.plot_series(run, context, test=targets, count=2).axes) == 2
        return
    assert 0.85 < predicted.eval("lower <= draw_1 <= upper").mean() < 0.99
    assert name == "student-t" or predicted[["lower", "draw_0"]].min(axis=None) == 0
    assert (predicted.draw_0 % 1 == 0).all() == (name in ("poisson", "negative-binomial"))


@pytest.mark.slow
def test_no_bound_on_bilirubin_is_negative():
    frame = pd.read_csv(public_file("series/pbcseq.csv"))
    run = ppl.fit(frame[frame.id % 5 > 0], "bili", series="id", coords="day", settings={"train.steps": 600})
    new = frame[frame.id % 5 == 0]
    predicted = run.predict(new[new.day > 200], context=new[new.day <= 200])
    assert predicted.lower.min() > 0
    assert 0.8 < predicted.eval("lower <= bili <= upper").mean() < 0.98
