"""Bad input exits 2 before any fitting, with one message, and leaves earlier output alone."""

from pathlib import Path

import numpy as np
import pytest
from support import EARLIER_RUN, mixed_table

from ppl_models.runs import problem

TABLE = mixed_table()

BAD_TABLES = {
    "is constant": TABLE.assign(response=2.0),
    "line 9 has 'tbd'": TABLE.assign(dose=TABLE.dose.astype(str).mask(TABLE.index == 7, "tbd")),
    "has '<LOD'": TABLE.assign(dose=TABLE.dose.astype(str).where(TABLE.index < 5, "<LOD")),
    "Too few rows": TABLE[:3],
    "infinite": TABLE.assign(dose=TABLE.dose.mask(TABLE.index == 2, np.inf)),
    "one class": TABLE.assign(response="north"),
    "too many for classes": TABLE.assign(response=[f"case {index}" for index in TABLE.index]),
    "Every row lacks a value": TABLE.assign(response=np.nan),
    "identifier": TABLE.assign(name=[f"patient {index}" for index in TABLE.index]),
    "More than one column": TABLE.rename(columns={"age": "dose"}),
    "data.na_values=-9999": TABLE.assign(dose=TABLE.dose.mask(TABLE.index < 5, -9999)),
    "in one unit": TABLE.assign(dose=TABLE.dose.astype(str) + np.where(TABLE.index == 7, "cm", "mm")),
    "no rows below": TABLE[:0],
}

BAD_COMMANDS = {
    "absent.csv --target response": "Cannot read absent.csv",
    "rows.csv --target respones": "Did you mean 'response'",
    "rows.csv --target response --inputs dose,sight": "Did you mean 'site'",
    "rows.csv --target response --inputs dose,response": "also among the inputs",
    "rows.csv --target response --set model.widht=3": "model.width",
    "rows.csv --target response --set model.width": "KEY=VALUE",
    "rows.csv --target response --config absent.toml": "absent.toml",
    "rows.csv --target response --inference svii": "Did you mean 'svi'",
    "rows.csv --target response --model resnet": "bnn",
    "rows.csv --target response --inference dropout --set model.depth=0": "These can fit this model",
    "rows.csv --target site --set model.likelihood=gaussian": "holds labels",
    "rows.csv --target site --inference nngp": "These can fit this model",
    "rows.csv --target site,response": "must all be numbers",
    "rows.csv --target response --set model.likelihood=poisson": "whole numbers",
    "rows.csv --target response --set model.noise_column=age": "missing, zero or negative",
    "rows.csv --target response --set model.noise_column=dose --set model.noise=1": "not both",
    "rows.csv --target site --model cnn": "takes images",
    "rows.csv --target response --inference svi --set inference.svi.draws=1000000000": "GB of memory",
}


@pytest.fixture(params=["fit", "audit"])
def refusal(request, ppl, monkeypatch):
    monkeypatch.setattr(problem, "infer", lambda *_: pytest.fail("a fit began"))
    earlier = Path("out/reference.nc")
    earlier.parent.mkdir()
    earlier.write_bytes(EARLIER_RUN)

    def message(arguments):
        out = earlier if request.param == "fit" else earlier.parent
        status, printed, error = ppl(f"{request.param} {arguments} --out {out}")
        assert (status, printed, earlier.read_bytes()) == (2, "", EARLIER_RUN)
        assert error.count("\n") == 1
        return error

    return message


@pytest.mark.parametrize("cause", list(BAD_TABLES))
def test_a_bad_table(cause, refusal):
    BAD_TABLES[cause].to_csv("bad.csv", index=False)
    assert cause in refusal("bad.csv --target response")


@pytest.mark.parametrize("arguments", list(BAD_COMMANDS))
def test_a_bad_command(arguments, refusal):
    assert BAD_COMMANDS[arguments] in refusal(arguments)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit rows.csv --target response --out rows.csv", "also an input"),
        ("audit rows.csv --target response --out rows.csv", "not a folder"),
        ("audit rows.csv --target response --holdout 20 --out a", "between 0 and 1"),
        ("audit rows.csv --target response --holdout 0.2 --test rows.csv --out a", "Choose one"),
        ("audit rows.csv --target response --test absent.csv --out a", "absent.csv"),
        ("audit rows.csv --target response --subsample 2 --out a", "such as 1000"),
        ("fit rows.csv --target response --out /dev/null", "not an ordinary file"),
        (f"fit rows.csv --target response --out {'x' * 300}.nc", "cannot be written"),
        ("fit rows.csv --target response --device abacus --out a.nc", "Unknown device"),
        ("fit rows.csv --target response --device cpu:99 --out a.nc", "no cpu:99"),
        ("example --out rows.xlsx", "written as text"),
        ("check absent.nc", "no run file"),
        ("predict rows.csv rows.csv", "not a whole run file"),
    ],
)
def test_bad_files_and_flags(command, cause, ppl, monkeypatch):
    monkeypatch.setattr(problem, "infer", lambda *_: pytest.fail("a fit began"))
    before = Path("rows.csv").read_text()
    status, _, error = ppl(command)
    assert status == 2
    assert cause in error
    assert Path("rows.csv").read_text() == before
