import io
import json
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.filterwarnings("default")

MODEL = "--set model.width=10 --set model.weight_scale=2 --set model.bias_scale=1 --set model.noise=0.3"
FIT = f"fit rows.csv --target response {MODEL}"
REGIONS = {"at_data", "between", "outside"}
MEASURES = ("overconfidence", "underconfidence", "mean_error")


def test_fit_then_every_verb(ppl):
    assert ppl(f"{FIT} --out exact.nc").status == 0
    assert ppl(f"{FIT} --inference nngp --out gp.nc").status == 0

    exact, gp = (json.loads(ppl(f"check {name}.nc --json").out) for name in ("exact", "gp"))
    assert exact["converged"]
    assert exact["r_hat"] < 1.03
    assert min(exact["ess_bulk"], exact["ess_tail"]) >= 400
    assert (gp["converged"], gp["r_hat"], gp["ess_bulk"], gp["ess_tail"]) == (True, None, None, None)
    assert "R-hat" in ppl("check exact.nc").out

    printed = ppl("predict exact.nc rows.csv").out
    assert ppl("predict exact.nc rows.csv --out predicted.csv").out == ""
    assert Path("predicted.csv").read_text() == printed
    predicted, score = (
        pd.read_csv(io.StringIO(printed)),
        json.loads(ppl("score exact.nc rows.csv --json").out),
    )
    assert score["rows"] == len(predicted) == 60
    assert score["rmse"] == pytest.approx(((predicted["mean"] - predicted.response) ** 2).mean() ** 0.5)
    assert "RMSE" in ppl("score exact.nc rows.csv").out

    compared = json.loads(ppl("compare exact.nc gp.nc --json --out report.html").out)
    assert compared["reference"] == exact
    assert (compared["runs"][0]["run"], compared["runs"][0]["inference"]) == ("gp.nc", "nngp")
    for measure in MEASURES:
        assert set(compared["runs"][0][measure]) == set(compared["noise_floor"][measure]) == REGIONS
    assert compared["runs"][0]["verdict"] in ppl("compare exact.nc gp.nc").out
    assert Path("report.html").exists()


def test_an_audit_writes_each_run_and_the_report(ppl):
    Path("audit.toml").write_text('[inference.brief]\nbackend = "dropout"\nmax_steps = 100\n')
    command = f"audit rows.csv --target response {MODEL} --config audit.toml --inference brief,nngp"
    status, out, _ = ppl(f"{command} --test rows.csv --out audit --json")
    assert status == 0
    assert [run["inference"] for run in json.loads(out)["runs"]] == ["brief", "nngp"]
    assert {path.name for path in Path("audit").iterdir()} == {
        "reference.nc",
        "brief.nc",
        "nngp.nc",
        "report.html",
    }


def test_an_unconverged_run_is_saved_and_keeps_saying_so(ppl):
    fitted = ppl(f"{FIT} --set inference.auto.max_evaluations=600 --out short.nc")
    predicted = ppl("predict short.nc rows.csv")
    assert (fitted.status, predicted.status, ppl("check short.nc").status) == (0, 0, 3)
    assert "has not converged" in fitted.err
    assert "has not converged" in predicted.err


def test_an_unconverged_audit_exits_3_with_its_files(ppl):
    short = "--set inference.reference.max_evaluations=600"
    status, out, _ = ppl(f"audit rows.csv --target response {MODEL} {short} --inference nngp --out audit")
    assert status == 3
    assert "faithful" not in out
    assert Path("audit/report.html").exists()


def test_list_and_example(ppl):
    listing = ppl("list").out
    assert all(
        word in listing for word in ("bnn", "nuts", "dropout", "model.width", "inference.svi.max_steps")
    )
    assert list(pd.read_csv(io.StringIO(ppl("example").out)).columns) == ["dose", "response"]


def test_predictions_are_written_as_the_table_was(ppl):
    pd.read_csv("rows.csv").to_csv("rows.csv", sep=";", decimal=",", index=False)
    ppl(
        f"{FIT} --inference nngp --set data.separator=; --set data.decimal=, "
        "--set data.categorical=site --out gp.nc"
    )
    predicted = pd.read_csv(io.StringIO(ppl("predict gp.nc rows.csv").out), sep=";", decimal=",")
    assert list(predicted.select_dtypes(exclude="number")) == ["site"]


def test_a_fit_says_what_it_read_and_a_prediction_streams_columns_in_any_order(ppl, monkeypatch):
    rows = pd.read_csv("rows.csv")
    rows.assign(response=rows.response.mask(rows.index < 2)).to_excel("rows.xlsx", index=False)
    said = ppl(f"{FIT.replace('.csv', '.xlsx')} --inference nngp --out gp.nc").err
    assert "Read 60 rows, kept 58 and dropped 2." in said
    assert all(line in said for line in ("numbers: 'dose'", "some missing: 'age'", "2 categories: 'site'"))

    whole = pd.read_csv(io.StringIO(ppl("predict gp.nc rows.csv").out))
    rows.iloc[:, ::-1].rename(columns=str.upper).assign(note="007").to_parquet("new.parquet")
    monkeypatch.setattr("ppl_models.data.io.table_files._BLOCK_CELLS", 100)
    assert ppl("predict gp.nc new.parquet --out new.tsv.gz").status == 0
    streamed = pd.read_csv("new.tsv.gz", sep="\t", dtype={"note": str})
    pd.testing.assert_frame_equal(streamed[whole.columns], whole)
    assert set(streamed.note) == {"007"}
