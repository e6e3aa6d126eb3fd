"""Outside methods, whose answers are tables. The suite's references spare these tests any sampling."""

import json

import numpy as np
import pandas as pd
import pytest
from support import EARLIER_RUN, QUICK, sine_table

import ppl_models as ppl
from ppl_models.audits.suite.storage import FOLDER, load_reference
from ppl_models.cli.main import main

REFERENCE, CLASSES = (load_reference(FOLDER / f"{name}.nc") for name in ("gap-default", "three-classes"))
F = np.concatenate(REFERENCE.diagnostics.function).T
MOMENTS = pd.DataFrame({"mean": F.mean(axis=1), "sd_function": F.std(axis=1)})


def as_draws(f, start=""):
    return pd.DataFrame(f).add_prefix(f"{start}draw_")


def judged(answer, reference=REFERENCE):
    return ppl.compare(reference, answer).runs[0]


def test_shuffled_draws_are_caught_by_the_joint_distance_alone():
    f = F[:, ::5]
    comparison = ppl.compare(REFERENCE, as_draws(f), as_draws(np.random.default_rng(0).permuted(f, axis=1)))
    exact, shuffled = comparison.runs
    assert (exact.verdict, shuffled.verdict) == ("faithful", "overconfident")
    assert set(shuffled.verdicts.values()) == {"faithful"}
    assert shuffled.distance == pytest.approx(exact.distance)
    assert shuffled.interval_ratio == pytest.approx(exact.interval_ratio)
    assert exact.joint_distance < 0.1 < 0.8 < shuffled.joint_distance


def test_a_hundred_exact_draws_are_not_convicted_for_the_noise_in_their_correlations():
    assert not any(judged(as_draws(F[:, start::52])).has_wrong_correlations for start in range(3))


def test_an_sd_three_times_too_small_matters_only_where_the_noise_is_small_beside_it():
    found = judged(MOMENTS.assign(sd_function=MOMENTS.sd_function / 3))
    assert found.overconfidence == pytest.approx(dict.fromkeys(found.overconfidence, 3))
    assert found.distance == pytest.approx(np.sqrt(1 - np.sqrt(0.6)))
    assert found.interval_ratio["at_data"] > 0.8 > 0.4 > found.interval_ratio["outside"] > 1 / 3
    assert (found.joint_distance, found.seconds, found.score) == (None, None, None)


def test_moments_beside_draws_give_the_marginals_and_the_draws_the_correlations():
    few, more = (judged(MOMENTS.join(as_draws(F[:, :: 5200 // count]))) for count in (10, 50))
    assert (few.distance, more.distance) == pytest.approx((0, 0), abs=1e-6)
    assert (few.joint_distance, more.joint_distance) == (
        None,
        pytest.approx(judged(as_draws(F[:, ::104])).joint_distance),
    )


def test_a_cut_off_run_is_not_taken_for_a_table(tmp_path):
    (tmp_path / "run").write_bytes(EARLIER_RUN[:5000])
    with pytest.raises(ppl.InputError, match="not a whole run file"):
        judged(tmp_path / "run")


def test_an_answer_may_give_its_noise_and_its_time():
    found = judged(MOMENTS.assign(sd_noise=15.0, seconds=[4.5] + [None] * 59))
    assert found.seconds == 4.5
    assert found.interval_ratio["at_data"] > 50


@pytest.mark.parametrize(
    "name", ["mine.csv", "mine.tsv.gz", "mine.xlsx", "mine.parquet", "mine.npz", "mine.nc"]
)
def test_any_table_format_gives_the_same_figures(name, tmp_path):
    path = tmp_path / name
    {
        ".csv": lambda: MOMENTS.rename(columns=str.title).to_csv(path, sep=";", decimal=","),
        ".gz": lambda: MOMENTS.to_csv(path, sep="\t", index=False),
        ".xlsx": lambda: MOMENTS.to_excel(path, index=False),
        ".parquet": lambda: MOMENTS.to_parquet(path),
        ".npz": lambda: np.savez(path, **MOMENTS),
        ".nc": lambda: MOMENTS.to_xarray().to_netcdf(path),
    }[path.suffix]()
    found = judged(path)
    assert (found.inference, found.verdict, found.distance) == (
        "mine",
        "faithful",
        pytest.approx(0, abs=1e-6),
    )


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (MOMENTS[1:], "59 rows, and there are 60 probes"),
        (as_draws(F[:, :100].T), "100 rows, and there are 60 probes"),
        (MOMENTS.assign(sd_function=np.log(MOMENTS.sd_function)), "sd_function is negative on line 2"),
        (
            MOMENTS.assign(mean=MOMENTS["mean"].mask(MOMENTS.index == 7)),
            "mean is empty on line 9, which is NaN",
        ),
        (as_draws(F[:, :9]).assign(draw_3=np.inf), "draw_3 is 'inf' on line 2"),
        (MOMENTS.rename(columns={"sd_function": "sd"}), "mean and sd_function, which leaves out the noise"),
        (MOMENTS.assign(dose=np.arange(60)), "'dose' is 0 on line 2, and that probe has"),
        (MOMENTS.join(as_draws(2 * F[:, :200])), "do not have its mean and sd_function"),
        (MOMENTS.assign(seconds=np.arange(60)), "one positive number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_refused_with_the_cause(answer, cause, tmp_path):
    answer.to_csv(tmp_path / "mine.csv", index=False)
    with pytest.raises(ppl.InputError, match=cause):
        judged(tmp_path / "mine.csv")


def test_classes_are_answered_by_their_probabilities():
    def answer(p):
        parts = zip(CLASSES.preprocessor.target.outputs, p, strict=True)
        return pd.concat([as_draws(f, f"p_{label}_") for label, f in parts], axis=1)

    p = np.concatenate(CLASSES.diagnostics.function)[::8].T
    found = judged(answer(p), CLASSES)
    assert (found.verdict, set(found.interval_ratio.values())) == ("faithful", {None})
    assert found.total_variation < 0.02
    with pytest.raises(ppl.InputError, match="not logits"):
        judged(answer(np.log(p)), CLASSES)


def test_under_a_warp_the_references_own_predictions_are_exact():
    rows = sine_table(60).assign(y=lambda rows: np.exp(2 * rows.y))
    exact = ppl.fit(rows, "y", inference="nngp")
    assert exact.preprocessor.target.warp
    probes = exact.preprocessor.encoding.decode_inputs(exact.diagnostics.probes.x)
    moments, draws = (
        judged(exact.predict(probes, **given), exact) for given in ({}, {"draws": 1000, "smooth": True})
    )
    assert moments.distance == pytest.approx(0, abs=1e-4)
    assert moments.interval_ratio == pytest.approx(dict.fromkeys(moments.interval_ratio, 1), rel=1e-4)
    assert (draws.distance, draws.joint_distance) == pytest.approx((0, 0), abs=1e-3)
    other = ppl.fit(rows, "y", inference="nngp", model={"activation": "relu"})
    as_run, as_table = ppl.compare(exact, other, other.predict(probes)).runs
    assert as_table.distance == pytest.approx(as_run.distance, rel=1e-3)


@pytest.mark.compile_bound
def test_the_commands_rank_an_answer_beside_a_run(tmp_path, monkeypatch, capsys):
    def ppl_command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        assert stop.value.code == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    for name, noise in {"exact.nc": 0.3, "other.nc": 0.6}.items():
        ppl.fit(sine_table(30), "y", model=QUICK | {"noise": noise}, inference="nngp").save(name)
    ppl_command("export exact.nc --out problem")
    ppl_command("predict exact.nc problem/probes.csv --out <b>.csv")
    runs = json.loads(ppl_command("compare exact.nc other.nc <b>.csv --out report.html --json"))["runs"]
    assert [(run["inference"], run["rank"]) for run in runs] == [("nngp", 2), ("<b>", 1)]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "1.&nbsp;&lt;b&gt;" in page
    assert "<b>" not in page
