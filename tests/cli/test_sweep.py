import json
from pathlib import Path

import pandas as pd

SWEEP = """
inference = ["nngp", "dropout"]
seeds = [0]

[data."=table"]
rows = "../rows.csv"
target = "response"
test = "../rows.csv"

[models.linear]
depth = 0

[settings.model]
weight_scale = 1
bias_scale = 1
noise = 0.5
"""


def test_a_sweep_does_what_is_missing_and_lists_what_failed(ppl):
    Path("study").mkdir()
    Path("study/sweep.toml").write_text(SWEEP)
    line = "sweep study/sweep.toml --out out --workers 0"
    first = ppl(line)
    assert (first.status, "1 run(s) done, 0 reused, 1 failed" in first.out) == (1, True)
    assert "inference dropout, seed 0. The backend 'dropout' needs" in first.out
    table = pd.read_csv("out/results.csv")
    assert (table.data[0], list(table.error.isna()), table.basis[0]) == ("'=table", [True, False], "training")
    score = json.loads(ppl(f"score out/runs/{table.run[0]}.nc rows.csv --json").out)
    assert abs(score["log_likelihood"] - table.log_likelihood[0]) < 1e-9

    Path("study/sweep.toml").write_text(SWEEP.replace(', "dropout"', "").replace("[0]", "[0, 1]"))
    second = ppl(f"{line} --json")
    assert (second.status, json.loads(second.out)) == (0, {"runs": 2, "reused": 1, "failures": []})
    Path(f"out/runs/{table.run[0]}.nc").write_bytes(b"cut")
    assert json.loads(ppl(f"{line} --json").out)["reused"] == 1


def test_a_table_of_the_users_own_is_not_overwritten(ppl):
    Path("sweep.toml").write_text(SWEEP.replace("../", ""))
    Path("results.csv").write_text("mine")
    assert ppl("sweep sweep.toml --out .").status == 2
    assert Path("results.csv").read_text() == "mine"


def test_a_mistyped_target_is_refused_once_and_before_any_run(ppl):
    Path("sweep.toml").write_text(SWEEP.replace("../", "").replace('"response"', '"respones"'))
    status, _, error = ppl("sweep sweep.toml --out out")
    assert (status, error.count("Did you mean 'response'"), Path("out").exists()) == (2, 1, False)
