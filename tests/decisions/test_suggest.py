import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import ppl_models as ppl
from ppl_models.cli.main import main
from ppl_models.decisions.batches import Acquisition, Belief, choose, log_expected_improvement
from ppl_models.decisions.ranges import _of_numbers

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
    chosen, scores = choose(belief, Acquisition("variance"), 4)
    for place, score in zip(chosen, scores, strict=True):
        assert score == pytest.approx(np.sqrt(np.diag(covariance).max()), rel=0.03)
        covariance = covariance - np.outer(covariance[place], covariance[place]) / covariance[place, place]


@pytest.mark.parametrize("strategy", ["variance", "log-ei", "ucb", "thompson"])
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
        ({"ranges": {"x": (0, 1)}}, "Give either"),
        ({"pending": POOL.rename(columns={"x": "z"})}, "'x' is not among"),
        ({"target": "z"}, "Name one"),
        ({"context": POOL}, "Only a neural process"),
    ],
)
def test_what_cannot_be_suggested_is_refused(run, arguments, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.suggest(run, POOL, **arguments)


@pytest.mark.parametrize("gain", [stats.norm(0.5, 2), stats.norm(-3, 2), stats.lognorm(1, -2)])
def test_log_expected_improvement_is_the_integral(gain):
    draws = gain.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    found = log_expected_improvement(draws, draws.std(axis=0)).item()
    assert found == pytest.approx(np.log(integrate.quad(gain.sf, 0, np.inf)[0]), abs=0.01)


def test_candidates_that_no_draw_improves_on_keep_their_order():
    leads = np.random.default_rng(0).normal(size=(100, 1)) + np.array([0, -2, -4, -8, -60, -1e4])
    scores = log_expected_improvement(leads, np.ones(6))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("size", [200, 5000])
def test_a_long_upper_tail_is_no_reason_to_expect_a_low_value(size):
    x = np.linspace(0, 1, 14)
    y = np.exp(8 * (x - 0.3) ** 2 + np.random.default_rng(0).normal(0, 0.1, 14)) - 0.7
    skewed = ppl.fit(pd.DataFrame({"x": x, "y": y}), "y", inference="nngp")
    pool = pd.DataFrame({"x": np.append(np.linspace(0, 1, 21), np.linspace(2, 3, size))})
    assert ppl.suggest(skewed, pool, strategy="log-ei", minimize=True).x.item() == pytest.approx(
        0.3, abs=0.15
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_the_improvement_is_on_the_best_mean_at_the_training_rows(run, sign):
    fitted = run.predict(run.preprocessor.encoding.decode_inputs(run.preprocessor.training[0]))["mean"]
    predicted = run.predict(POOL)
    lead = sign * predicted["mean"] - (sign * fitted).max()
    gain = lead * stats.norm.cdf(lead / predicted.sd_function) + predicted.sd_function * stats.norm.pdf(
        lead / predicted.sd_function
    )
    chosen = ppl.suggest(run, POOL, strategy="log-ei", minimize=sign < 0)
    assert np.log(gain[chosen.index.item()]) == pytest.approx(np.log(gain.max()), abs=0.1)
    assert chosen.score.item() == pytest.approx(np.log(gain.max()), abs=0.1)  # about three standard errors


@pytest.mark.parametrize("strategy", ["variance", "log-ei"])
def test_a_pending_experiment_counts_as_chosen(run, strategy):
    batch = ppl.suggest(run, POOL[20:], strategy=strategy, n=2)
    following = ppl.suggest(run, POOL[20:], strategy=strategy, pending=batch[:1])
    assert following.x.item() == pytest.approx(batch.x.iloc[1], abs=0.1)
    assert following.dtypes.equals(batch.dtypes)


def test_a_range_does_as_well_as_a_fine_pool(run):
    fine = ppl.suggest(run, pd.DataFrame({"x": np.linspace(-2, 1.8, 2000)}), strategy="ucb")
    found = ppl.suggest(run, ranges={"x": (-2, 1.8)}, strategy="ucb")
    assert found.score.item() == pytest.approx(fine.score.item(), abs=1e-3)
    assert ppl.suggest(run, ranges={"x": "-1:2.5"}).x.item() in (2.5, pytest.approx(0, abs=0.3))


def test_the_command_takes_ranges_and_its_own_suggestions_as_pending(tmp_path):
    ppl.fit(ppl.example("reactions"), "purity", inference="nngp").save(path := tmp_path / "run.nc")
    command = [
        "suggest",
        str(path),
        "Temperature=20:80:5",
        "catalyst=Nickel,copper",
        "humidity=50",
        "--strategy",
        "log-ei",
    ]
    for name, more in {"first": [], "next": ["--pending", str(tmp_path / "first.csv")]}.items():
        with pytest.raises(SystemExit, match="0"):
            main([*command, "-n", "2", *more, "--out", str(tmp_path / f"{name}.csv")])
    rows = pd.concat(pd.read_csv(tmp_path / f"{name}.csv") for name in ("first", "next"))
    assert set(rows.temperature) <= set(range(20, 81, 5))
    assert set(rows.catalyst) <= {"nickel", "copper"}
    assert (rows.humidity == 50).all()
    assert rows.minutes.isin(range(5, 121)).all()
    assert not rows.duplicated(["temperature", "minutes", "catalyst"]).any()


@given(st.integers(-500, 500), st.integers(1, 500), st.sampled_from([0.001, 0.1, 1, 1000]))
def test_a_range_keeps_within_its_ends_and_reaches_the_first(low, length, unit):
    ends = [float(f"{end * unit:.6g}") for end in (low, low + length)]
    values = _of_numbers("x", f"{ends[0]}:{ends[1]}", None).at(np.linspace(-0.1, 1.1, 50))
    assert values.min() == ends[0]
    assert ends[1] - 0.01 * length * unit <= values.max() <= ends[1]


@pytest.mark.parametrize("text", ["3:1", "1:", "1:2:0", "low:high", "1:2:3:4", "", "0:inf"])
def test_a_range_that_cannot_be_read_is_refused(run, text):
    with pytest.raises(ppl.InputError, match="Write LOW:HIGH"):
        ppl.suggest(run, ranges={"x": text})


@pytest.mark.parametrize(("low", "high"), [(1e-6, 9e-6), (1_700_000_003.5, 1_700_000_997.5)])
def test_the_training_rows_give_a_range_in_any_unit(low, high):
    values = _of_numbers("x", None, np.linspace(low, high, 7)).at(np.linspace(0, 1, 50))
    np.testing.assert_allclose((values - low) / (high - low), np.linspace(0, 1, 50), atol=0.005)


def test_a_pending_input_is_not_mistaken_for_a_result_of_its_name():
    rows = ppl.example("gap").rename(columns={"dose": "score"})
    run, pool = ppl.fit(rows, "response", inference="nngp"), pd.DataFrame({"score": [1.0, 5.0, 12.0]})
    first = ppl.suggest(run, pool)
    assert (first.score_input.item(), ppl.suggest(run, pool, pending=first).score_input.item()) == (12, 5)
