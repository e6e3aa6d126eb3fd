"""Foong's (2022) two clusters: the audit must find what the thesis found."""

from dataclasses import replace

import pandas as pd
import pytest
from support import QUICK, sine_table, slow

import ppl_models as ppl
from ppl_models.inference.registry import BACKENDS

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")

CLUSTERS = ppl.example("two-clusters")
THESIS = {"width": 50, "activation": "relu", "weight_scale": 4, "bias_scale": 1, "noise": 0.1}
RAW = {"data.standardize": False}


@pytest.fixture(scope="module", params=[5, slow(1)], ids=["a fifth of the rows", "all rows"])
def rows(request):
    return CLUSTERS[:: request.param]


@pytest.fixture(scope="module")
def audit(rows):
    brief = (
        {}
        if len(rows) == len(CLUSTERS)
        else {f"inference.{name}.max_steps": 20_000 for name in ("svi", "dropout")}
    )
    return ppl.audit(rows, "y", model=THESIS, settings=RAW | brief, inference=["svi", "dropout", "auto"])


def test_svi_and_dropout_are_overconfident_between_the_clusters(audit):
    assert audit.reference.converged
    for standing in audit.runs[:2]:
        assert standing.verdict == standing.verdicts["between"] == "overconfident"
        assert standing.overconfidence["between"] > 2
        assert not any(standing.at_least.values())


def test_a_second_exact_run_is_faithful(audit):
    second = audit.runs[2]
    assert second.verdicts == dict.fromkeys(["at_data", "between", "outside"], "faithful")
    assert 0 < second.mean_error["between"] < 2 * audit.noise_floor["mean_error"]["between"]


def test_short_chains_convict_but_do_not_acquit(audit, rows):
    svi, _, exact = (standing.source for standing in audit.runs)
    cap = {"inference.auto.max_evaluations": 8000 if len(rows) == len(CLUSTERS) else 600}
    short = ppl.fit(rows, "y", model=THESIS, settings=RAW | cap)  # The audit's seed gives the same probes.
    assert not short.check().converged
    convicted, innocent = ppl.compare(short, svi, exact).runs
    assert convicted.verdict == "overconfident"
    assert convicted.at_least["between"]
    assert convicted.overconfidence["between"] < 1.1 * audit.runs[0].overconfidence["between"]
    assert innocent.verdict == "unknown"


def test_comparing_at_points_of_your_own(audit):
    svi, _, exact = (standing.source for standing in audit.runs)
    origin = pd.DataFrame({"x1": [0.0], "x2": [0.0]})
    standing = ppl.compare(exact, svi, at=origin).runs[0]
    ratio = exact.predict(origin)["sd_function"] / svi.predict(origin)["sd_function"]
    assert standing.overconfidence == {"at_data": None, "between": pytest.approx(ratio[0]), "outside": None}
    assert "No probe" in standing.reasons["outside"]


def test_runs_on_other_rows_are_not_compared(audit):
    other = ppl.fit(CLUSTERS[1:], "y", model=THESIS, settings=RAW, inference="nngp")
    with pytest.raises(ppl.InputError, match="rows"):
        ppl.compare(audit.runs[2].source, other)


def test_a_backend_that_cannot_infer_the_noise_takes_the_references_median():
    model = QUICK | {"noise": None}
    result = ppl.audit(sine_table(30), "y", model=model, inference="nngp", holdout=0.2)
    lent = result.runs[0].source
    assert lent.record.rows == 24
    assert result.runs[0].score.rows == result.reference_score.rows == 6
    assert lent.predict(sine_table(1))["sd_noise"][0] == pytest.approx(result.scales()["noise"], rel=1e-3)
    assert "fixed the noise" in lent.check().notes[0]
    assert any("median" in note for note in result.notes)


def test_an_unfit_or_failing_backend_is_skipped_with_its_reason(monkeypatch):
    monkeypatch.setitem(BACKENDS, "dropout", replace(BACKENDS["dropout"], accepts=lambda *_: False))
    settings = {"inference.reference.backend": "nngp", "inference.svi.learning_rate": 1e9}
    result = ppl.audit(sine_table(), "y", model=QUICK, inference="svi,dropout,nngp", settings=settings)
    assert [standing.inference for standing in result.runs] == ["nngp"]
    assert "needs" in result.skipped["dropout"]
    assert "failed" in result.skipped["svi"]


def test_a_failure_while_writing_overwrites_nothing(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    settings = {"inference.reference.backend": "nngp"}
    for name in ("nngp.nc", "reference.nc"):
        ppl.fit(sine_table(seed=1), "y", model=QUICK, inference="nngp").save(tmp_path / name)
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(ppl.Comparison, "save_report", fail)
    with pytest.raises(OSError, match="No space"):
        ppl.audit(sine_table(), "y", model=QUICK, inference="nngp", settings=settings, out=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == earlier


def test_an_audit_out_of_reach_says_so_at_once_and_a_subsample_is_labelled(tmp_path):
    rows = sine_table(50_000)
    with pytest.raises(ppl.InputError, match=r"out of reach.*--subsample 1000"):
        ppl.audit(rows, "y")
    comparison = ppl.audit(
        rows,
        "y",
        model=QUICK,
        inference="nngp",
        subsample=40,
        out=tmp_path,
        settings={"inference.reference.backend": "nngp"},
    )
    assert comparison.to_dict()["subsample"] == {"rows": 40, "of": 50_000}
    assert "a subsample: 40 of 50,000 rows" in (tmp_path / "report.html").read_text()
    assert "subsample" in " ".join(ppl.load(tmp_path / "nngp.nc").check().notes)


def test_methods_are_ranked_by_distance_and_scored_on_one_basis(audit):
    svi, dropout, exact = audit.runs
    assert exact.rank == 1
    assert (svi.rank < dropout.rank) == (svi.distance < dropout.distance)
    assert exact.distance < 2 * audit.noise_floor["distance"] < min(svi.distance, dropout.distance) / 2
    assert exact.interval_ratio["between"] == pytest.approx(1, abs=0.2)
    assert svi.interval_ratio["between"] < 0.5
    assert {run.score.basis for run in audit.runs} == {audit.reference_score.basis} == {"training"}


def test_the_interval_ratio_is_that_of_the_bounds_that_predict_gives(audit):
    svi, _, exact = (standing.source for standing in audit.runs)
    for region, point in {
        "at_data": CLUSTERS[:1],
        "between": pd.DataFrame({"x1": [0.0], "x2": [0.0]}),
    }.items():
        ours, theirs = (run.predict(point).eval("upper - lower")[0] for run in (svi, exact))
        found = ppl.compare(exact, svi, at=point).runs[0].interval_ratio[region]
        assert found == pytest.approx(ours / theirs, rel=0.06)


def test_scores_are_leave_one_out_if_that_is_valid_for_every_run():
    exact = ppl.fit(sine_table(30), "y", model=QUICK, inference="nngp")
    comparison = ppl.compare(exact, exact)
    assert comparison.runs[0].score.basis == comparison.reference_score.basis == "leave-one-out"
    assert (comparison.runs[0].distance, comparison.runs[0].joint_distance) == (0, 0)


@pytest.mark.slow
def test_the_examples_folder_is_small_and_gives_the_same_figures(tmp_path):
    audit = ppl.audit(ppl.example(), "response", out=tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 5e6
    again = ppl.compare(tmp_path / "reference.nc", *(run.run for run in audit.runs))
    pd.testing.assert_frame_equal(again.to_frame(), audit.to_frame())
