"""With no flag but the target, intervals are right for skewed, counted, grouped and tiny tables."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from support import public_file, sine_table, slow

import ppl_models as ppl

pytestmark = pytest.mark.compile_bound


def generated(target, rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": (x := rng.uniform(-2, 2, rows)), "y": target(x, rng)})


def skewed(x, rng):
    return np.exp(np.sin(x) + rng.normal(0, 0.8, len(x)))


def counts(x, rng):
    return rng.negative_binomial(np.exp(3 + np.sin(x)) / 9, 0.1)


def amounts(x, rng):
    return skewed(x, rng) * (rng.logistic(x) > 0)


def with_outliers(x, rng):
    return (
        np.sin(3 * x)
        + rng.normal(0, 0.1, len(x))
        + 2 * (np.arange(len(x)) % 20 == 7) * rng.choice([-1, 1], len(x))
    )


def subjects(first, count, seed):
    rows, names = sine_table(10 * count, seed), np.repeat(np.arange(first, first + count), 10)
    offsets = 0.7 * stats.norm.ppf((np.random.default_rng(seed).permutation(count) + 0.5) / count)
    return rows.assign(subject=names, y=rows.y + np.repeat(offsets, 10))


def converged(rows, **options):
    run = ppl.fit(rows, "y", **options)
    assert run.check().converged
    return run


@pytest.mark.parametrize("inference", [slow("auto"), "nngp"])
def test_a_positive_skewed_target_is_predicted_as_well_as_its_logarithm_and_in_its_own_units(
    inference, tmp_path
):
    converged(rows := generated(skewed, 150, 0), inference=inference).save(tmp_path / "run.nc")
    run, new = ppl.load(tmp_path / "run.nc"), generated(skewed, 1000, 1)
    truth, predicted = stats.lognorm(0.8, scale=np.exp(np.sin(new.x))), run.predict(new, draws=400)
    score, draws = run.score(new), predicted.filter(like="draw_").to_numpy()
    assert (
        min(draws.min(), predicted["lower"].min(), run.predict(pd.DataFrame({"x": [-9, 9]}))["lower"].min())
        >= 0
    )
    assert score.log_likelihood == pytest.approx(truth.logpdf(new.y).mean(), abs=0.05)
    assert score.coverage == new.y.between(predicted["lower"], predicted["upper"]).mean()
    assert score.coverage == pytest.approx(0.9, abs=0.04)
    assert score.rmse == pytest.approx(np.sqrt(np.mean((new.y - predicted["mean"]) ** 2)))
    crps = np.abs(draws.T - new.y.to_numpy()).mean() - np.abs(draws[:, :200] - draws[:, 200:]).mean() / 2
    assert score.crps == pytest.approx(crps, rel=0.03)
    assert draws.mean() == pytest.approx(predicted["mean"].mean(), rel=0.02)
    assert draws.var(axis=1).mean() == pytest.approx(np.mean(predicted["sd"] ** 2), rel=0.1)
    smooth = run.predict(new[:50], draws=400, smooth=True)
    np.testing.assert_allclose(smooth.filter(like="draw_").mean(axis=1), smooth["mean"], rtol=0.05)

    stored = run.datatree
    np.testing.assert_allclose(stored["observed_data"]["y"], rows.y, rtol=1e-6)
    each = np.log(np.exp(stored["log_likelihood"]["y"]).mean(["chain", "draw"]))
    assert float(each.mean()) == pytest.approx(run.score(rows).log_likelihood, abs=0.01)
    with pytest.warns(ppl.DataWarning, match="outside the bounds"):
        assert run.score(new.assign(y=new.y - 1)).log_likelihood < -10


@pytest.mark.parametrize("inference", [slow("auto"), slow("laplace")])
def test_overdispersed_counts_get_whole_bounds_that_cover(inference):
    run, new = converged(generated(counts, 150, 0), inference=inference), generated(counts, 1000, 1)
    bounds = run.predict(new)[["lower", "upper"]]
    assert ((bounds >= 0) & (bounds % 1 == 0)).all(axis=None)
    assert new.y.between(bounds["lower"], bounds["upper"]).mean() == pytest.approx(0.91, abs=0.04)


def test_a_poisson_likelihood_that_the_counts_contradict_fails_its_check():
    model = {"likelihood": "poisson", "width": 5, "weight_scale": 1, "bias_scale": 1}
    with pytest.warns(ppl.ConvergenceWarning, match="vary .* times as much as Poisson"):
        ppl.fit(generated(counts, 150, 0), "y", model=model, inference="map")
    poisson = generated(lambda x, rng: rng.poisson(np.exp(3 + np.sin(x))), 150, 0)
    converged(poisson, model=model, inference="map")


def test_a_backend_that_cannot_take_counts_says_what_would_work():
    with pytest.raises(ppl.InputError, match=r"chose negative-binomial.*model\.likelihood=gaussian"):
        ppl.fit(generated(counts, 100, 0), "y", inference="nngp")


@pytest.mark.parametrize("inference", [slow("auto"), slow("laplace")])
def test_exact_zeros_get_their_probability(inference, tmp_path):
    converged(generated(amounts, 300, 0), inference=inference).save(tmp_path / "run.nc")
    run, new = ppl.load(tmp_path / "run.nc"), generated(amounts, 1000, 1)
    predicted, sizes = run.predict(new, draws=100), stats.lognorm(0.8, scale=np.exp(np.sin(new.x)))
    truth = np.where(new.y > 0, np.log(expit(new.x)) + sizes.logpdf(new.y), np.log(expit(-new.x)))
    assert np.abs(predicted["p_zero"] - expit(-new.x)).mean() < 0.05
    assert ((predicted["lower"] == 0) == (predicted["p_zero"] >= 0.05)).all()
    assert (predicted.filter(like="draw_") == 0).mean(axis=None) == pytest.approx(
        predicted["p_zero"].mean(), abs=0.02
    )
    assert predicted["mean"].mean() == pytest.approx(np.mean(expit(new.x) * sizes.mean()), rel=0.15)
    assert run.score(new).log_likelihood == pytest.approx(truth.mean(), abs=0.06)


@pytest.mark.slow
def test_outliers_are_set_aside_and_named(tmp_path):
    generated(with_outliers, 150, 0).to_csv(tmp_path / "rows.csv", index=False)
    run, new = converged(tmp_path / "rows.csv"), generated(with_outliers, 1000, 1)
    named = converged(tmp_path / "rows.csv", model={"likelihood": "student-t"})
    assert run.score(new).log_likelihood > max(named.score(new).log_likelihood, 0.2)
    assert f"line(s) {', '.join(map(str, range(9, 152, 20)))}." in " ".join(run.check().notes)


def test_a_backend_that_needs_gaussian_noise_says_that_it_has_no_heavy_tails():
    run = converged(generated(with_outliers, 100, 0), inference="nngp")
    assert "plain Gaussian noise instead" in " ".join(run.check().notes)


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["auto", "nngp", "laplace", "svi"])
def test_noise_that_depends_on_the_input_is_learned_and_described(inference, caplog):
    def fan(x, rng):
        return np.sin(2 * x) + rng.normal(0, 0.1 + x**2 / 4)

    with caplog.at_level(logging.INFO, "ppl_models"):
        run, new = converged(generated(fan, 250, 0), inference=inference), generated(fan, 1000, 1)
    assert "noise that depends on the inputs" in caplog.text
    assert np.median(np.abs(np.log(run.predict(new)["sd_noise"] / (0.1 + new.x**2 / 4)))) < 0.2


@pytest.mark.parametrize(
    ("inference", "group"), [slow("auto", None), slow("auto", "subject"), ("nngp", None)]
)
def test_new_subjects_are_covered_from_the_spread_of_the_known_ones(inference, group):
    rows, new = subjects(0, 30, 0), subjects(30, 100, 1)
    run = converged(rows, group=group, inference=inference)
    assert run.predict(rows)["sd"].mean() < 0.13
    with pytest.warns(ppl.DataWarning, match="unseen in training"):
        predicted = run.predict(new, draws=500, smooth=True)
    assert new.y.between(predicted["lower"], predicted["upper"]).mean() == pytest.approx(0.9, abs=0.04)
    correlations = np.corrcoef(predicted.filter(like="draw_")[:30])
    assert correlations[:10, :10].min() > 0.9  # A subject's rows share its effect,
    assert np.abs(correlations[:10, 10:]).max() < 0.2  # and two new subjects do not.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
@pytest.mark.parametrize("inference", ["map", "ensemble", "dropout", "laplace", "svi"])
def test_new_subjects_are_covered_even_if_a_backend_shrinks_their_weights_to_nothing(inference):
    run = ppl.fit(subjects(0, 30, 0), "y", group="subject", inference=inference)
    with pytest.warns(ppl.DataWarning, match="unseen in training"):
        assert run.score(subjects(30, 100, 1)).coverage == pytest.approx(0.9, abs=0.07)


@pytest.mark.slow
def test_a_backend_that_needs_gaussian_noise_fits_many_rows_too():
    run = converged(sine_table(2001), inference="nngp")
    assert "plain Gaussian noise instead" in " ".join(run.check().notes)
    assert run.score(sine_table(500, 1)).rmse < 0.11


@pytest.mark.parametrize("inference", [slow("auto"), slow("laplace")])
def test_a_curve_in_the_logarithm_of_its_input_is_found_from_fourteen_rows(inference):
    rows, new = (pd.DataFrame({"x": np.geomspace(0.01, 1e4, count)}) for count in (14, 100))
    rows, new = (table.assign(y=np.sin(1.5 * np.log10(table.x))) for table in (rows, new))
    assert ppl.fit(rows, "y", inference=inference).score(new).rmse < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["auto", "laplace", "nngp"])
def test_ten_rows_give_honest_intervals(inference):
    def table(rows, seed):
        x = (rng := np.random.default_rng(seed)).uniform(-1, 1, (rows, 3))
        y = np.sin(2 * x[:, 0]) + x[:, 1] ** 2 + 0.3 * x[:, 2] + rng.normal(0, 0.05, rows)
        return pd.DataFrame(x, columns=[*"abc"]).assign(y=y)

    covered = [
        ppl.fit(table(10, seed), "y", inference=inference).score(table(500, 9)).coverage for seed in range(6)
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.09)


@pytest.mark.slow
def test_fit_and_audit_build_one_model_and_the_reference_infers_all_of_it():
    rows = generated(lambda x, rng: skewed(x, rng) ** (0.5 + x / 5), 100, 0)
    result, run = ppl.audit(rows, "y", inference="auto,nngp,laplace,pbp,global-inducing"), converged(rows)
    assert result.reference.converged
    assert not result.skipped
    assert result.reference_run.predictor.model == run.predictor.model
    assert result.reference_run.preprocessor.encoding == run.preprocessor.encoding
    assert run.preprocessor.target.warp
    assert result.runs[0].verdict == "faithful"


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning", "ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("source", ["generated", slow("series/pbcseq.csv")])
def test_positive_skewed_series_have_no_negative_bound(source):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.arange(400) // 8, "day": rng.uniform(0, 10, 400)})
    rows["bili"] = np.exp(np.repeat(rng.normal(size=50), 8) + rng.normal(0, 0.3, 400))
    rows = rows if source == "generated" else pd.read_csv(public_file(source))[rows.columns]
    options = {"model": {"name": "cnp", "width": 16}, "settings": {"train.steps": 300}}
    run = ppl.fit(rows, "bili", series=["id"], coords=["day"], **options)
    context, new = rows[::2], rows[1::2]
    predicted, score = run.predict(new, context=context, draws=3), run.score(new, context=context)
    assert predicted.filter(regex="lower|draw_").min(axis=None) >= 0
    assert score.coverage == pytest.approx(
        new.bili.between(predicted["lower"], predicted["upper"]).mean(), abs=0.01
    )
    assert score.coverage > 0.8
    assert score.log_likelihood > stats.lognorm(*stats.lognorm.fit(new.bili, floc=0)).logpdf(new.bili).mean()
