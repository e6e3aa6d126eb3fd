"""Only our own kind of output is replaced, and only once the new one is whole."""

import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import EARLIER_RUN, slow

import ppl_models
from ppl_models.cli.outputs import predictions_kind
from ppl_models.files import exclusive, replacing
from ppl_models.runs import problem

FIT = "fit rows.csv --target response --set model.width=10 --out run.nc"
GP = (
    "fit rows.csv --target response --inference nngp "
    "--set model.noise=0.3 --set model.weight_scale=2 --set model.bias_scale=1"
)


def start(line, **options):
    command = [sys.executable, "-m", "ppl_models", *line.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_a_killed_fit_leaves_the_earlier_run_and_goes_on_to_the_same_numbers(ppl):
    line = f"{FIT} --inference map --set inference.map={{stop_early=false,max_steps=400000}}"
    Path("run.nc").write_bytes(EARLIER_RUN)
    with start(line) as process:
        while not Path("run.nc.checkpoint").exists() and process.poll() is None:
            time.sleep(0.1)
        time.sleep(0.5)
        process.kill()
    if process.returncode != -signal.SIGKILL:
        pytest.skip("the fit ended before its first checkpoint")
    assert Path("run.nc").read_bytes() == EARLIER_RUN
    assert "Going on from" in ppl(line).err
    ppl(line.replace("run.nc", "straight.nc"))
    np.testing.assert_array_equal(
        *(ppl_models.load(name).diagnostics.function for name in ("run.nc", "straight.nc"))
    )
    assert not list(Path().glob("*checkpoint*"))


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_run(ppl):
    Path("run.nc").write_bytes(EARLIER_RUN)
    limited = "import resource, runpy; resource.setrlimit(%d, (10**5,) * 2); runpy.run_module('ppl_models')"
    command = [sys.executable, "-c", limited % resource.RLIMIT_FSIZE, *FIT.split(), "--inference", "nngp"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, Path("run.nc").read_bytes()) == (1, EARLIER_RUN)
    assert "Cannot write run.nc" in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["rows.csv", "run.nc"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{GP} --out", "data.nc"),
        (f"{GP} --out", "notes"),
        ("predict gp.nc rows.csv --out", "summary.csv"),
        ("predict gp.nc rows.csv --out", "genes.csv"),
        ("predict gp.nc rows.csv --out", "gp2.nc"),
        ("suggest gp.nc rows.csv --out", "summary.csv"),
        ("compare gp.nc gp2.nc --out", "report.html"),
        ("prior rows.csv --target response --out", "figure.png"),
        ("example --out", "summary.csv"),
        ("example --out", "doses.csv"),
        ("audit rows.csv --target response --out", "."),
    ],
)
def test_a_file_that_we_did_not_write_is_refused_before_any_work(line, name, ppl, monkeypatch):
    for run in ("gp.nc", "gp2.nc"):
        Path(run).write_bytes(EARLIER_RUN)
    xr.Dataset({"t": ("x", [1.0])}).to_netcdf("data.nc")
    mine = {"summary.csv": "site,mean,sd,lower,upper\n", "doses.csv": "dose,response\n1,2\n", "notes": "mine"}
    mine["genes.csv"] = "gene,label,p_value,p_adj\nTP53,up,0.001,0.01\n"
    for path, text in (mine | {"report.html": "<p>On ppl-models</p>", "figure.png": "Matplotlib"}).items():
        Path(path).write_text(text)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(problem, "infer", lambda *_: pytest.fail("a fit began"))
    status, _, error = ppl(f"{line} {name}")
    assert (status, "would be lost" in error) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("plots", [["png"], slow(["pdf", "svg"])], ids=",".join)
def test_our_own_outputs_are_replaced_until_someone_adds_to_them(ppl, plots):
    lines = [
        f"{GP} --out gp.nc",
        "predict gp.nc rows.csv --out p.tsv.gz",
        "suggest gp.nc rows.csv --out s.csv",
    ]
    lines += [
        "predict gp.nc rows.csv --out p.csv --set data.separator=;",
        "example --out e.csv",
        "example --seed 3 --out e.csv",
    ]
    lines += [f"prior rows.csv --target response --out prior.{suffix}" for suffix in plots]
    for line in lines:
        assert [ppl(line).status, ppl(line).status] == [0, 0], line
    Path("p.csv").write_text(Path("p.csv").read_text().replace("\n", ";score\n"))
    assert ppl("predict gp.nc rows.csv --out p.csv").status == 2
    with pytest.raises(ppl_models.InputError, match="would be lost"):
        ppl_models.load("gp.nc").save("rows.csv")


def test_predicted_classes_are_ours(tmp_path):
    (path := tmp_path / "p.csv").write_text("x;label;p_a;p_b\n1;b;0,25;0,75\n")
    assert predictions_kind(str(path), on_grid=False).recognises(path)


def test_a_tilde_hides_no_input_and_makes_no_folder(ppl, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert ppl(f"{GP} --out ~/gp.nc").status == ppl("predict ~/gp.nc rows.csv --out p.csv").status == 0
    for line in ("predict gp.nc ~/p.csv --out p.csv", "predict gp.nc p.csv --out ~/p.csv"):
        assert "also an input" in ppl(line).err
    assert sorted(path.name for path in Path().iterdir()) == ["gp.nc", "p.csv", "rows.csv"]


@pytest.mark.parametrize("line", [f"{GP} --out new/", "example --out new/."])
def test_a_folder_is_not_taken_for_a_file(line, ppl):
    assert "is a folder" in ppl(line).err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("line", "held"),
    [
        (f"{GP} --out new/gp.nc", "new/gp.nc"),
        ("example --out new/rows.csv", "new/rows.csv"),
        ("audit rows.csv --target response --out new", "new/report.html"),
    ],
)
def test_a_second_command_with_the_same_output_is_refused(line, held, ppl):
    with exclusive(held):
        status, _, error = ppl(line)
    assert (status, "still writing" in error) == (2, True)
    assert not Path("new").exists()


def test_the_next_run_removes_what_a_killed_save_left_but_not_a_save_in_progress(ppl):
    killed = (
        "from ppl_models.files import replacing; import os\n"
        "with replacing('a.nc') as path: path.touch(); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", killed], check=False)
    assert list(Path().glob(".*.partial.nc"))
    with replacing("other.txt") as temporary:
        temporary.write_text("in progress")
        ppl(f"{GP} --out gp.nc")
    assert sorted(path.name for path in Path().iterdir()) == ["gp.nc", "other.txt", "rows.csv"]
