import io
import json
from pathlib import Path

import pandas as pd
import pytest
from support import slow

from ppl_models import example

pytestmark = pytest.mark.compile_bound


@pytest.fixture
def visits(ppl):
    ppl("example visits --out visits.csv")
    new = (
        example("visits", seed=1)
        .query("patient <= 2")
        .assign(patient=lambda frame: frame.patient.map({1: "<b>", 2: "=A1"}))
    )
    new[::2].to_csv("seen.csv", index=False)
    new[1::2].to_csv("wanted.csv", index=False)
    new[:0].to_csv("empty.csv", index=False)
    return new


@pytest.mark.parametrize("with_backends", [False, slow(True)])
def test_a_latent_process_through_every_verb(ppl, visits, with_backends):
    small = "--set model.width=16 --set model.latent=4 --set train.steps=400 --set train.optimiser=adam"
    assert (
        ppl(
            f"fit visits.csv --series patient --coords day --target marker --model lnp {small} --out np.nc"
        ).status
        == 0
    )
    assert not Path("np.nc.checkpoint").exists()
    check = json.loads(ppl("check np.nc --json").out)
    assert check["r_hat"] is None
    assert check["held_out_log_likelihood"] > check["constant_log_likelihood"]
    assert check["latent_collapsed"] == (check["latent_share"] < 0.01)

    inference = "importance" if with_backends else "encoder"
    predicted = pd.read_csv(
        io.StringIO(ppl(f"predict np.nc wanted.csv --context seen.csv --draws 2 --inference {inference}").out)
    )
    assert set(predicted.patient) == {"<b>", "'=A1"}
    assert (predicted.sd**2).tolist() == pytest.approx(
        (predicted.sd_function**2 + predicted.sd_noise**2).tolist()
    )
    assert predicted.draw_1.between(20, 60).all()
    assert "prior" in ppl("predict np.nc wanted.csv --context empty.csv").err

    assert "lower bound" in ppl("score np.nc wanted.csv --context seen.csv").out
    for line, remedy in {"compare np.nc": "--context", "score np.nc empty.csv": "Give rows"}.items():
        outcome = ppl(line)
        assert outcome.status == 2
        assert remedy in outcome.err
    if not with_backends:
        return

    scores = [
        json.loads(ppl(f"score np.nc wanted.csv --context seen.csv --json --set score.estimator={name}").out)
        for name in ("ml", "annealed")
    ]
    assert [score["lower_bound"] for score in scores] == [True, True]
    assert scores[0]["joint_log_likelihood"] == pytest.approx(scores[1]["joint_log_likelihood"], abs=0.05)

    compared = json.loads(
        ppl("compare np.nc --context seen.csv --inference nuts --json --out report.html").out
    )
    assert compared["reference"]["r_hat"] < 1.05
    assert [run["inference"] for run in compared["runs"]] == ["encoder"]
    assert all(value > 0 for value in compared["runs"][0]["overconfidence"].values())
    assert "<b>" not in Path("report.html").read_text(encoding="utf-8")
    assert ppl("plot np.nc --context seen.csv --out bands.png").status == 0


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("fit visits.csv --target marker --model convcnp --out a.nc", "--coords"),
        ("fit visits.csv --target marker --set train.steps=5 --out a.nc", "--coords"),
        ("audit visits.csv --target marker --model convcnp --out a", "compare"),
    ],
)
def test_mixing_up_networks_and_processes_is_explained(ppl, visits, line, remedy):
    outcome = ppl(line)
    assert outcome.status == 2
    assert remedy in outcome.err
