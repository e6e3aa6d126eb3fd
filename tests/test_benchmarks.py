"""The benchmarks time fresh processes with no compilation cache, so even their smoke budgets are slow."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

WORKFLOWS = Path(__file__).parents[1] / "workflows"
NAMES = sorted(path.stem for path in WORKFLOWS.glob("benchmarks/*.toml"))
NEED_A_PEER = ("laplace", "outside_methods")


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_imports_and_offers_each_budget(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(WORKFLOWS / "benchmarks")
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(WORKFLOWS / "benchmarks" / f"{name}.py"), run_name="__main__")
    assert "{smoke,laptop,paper}" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name not in NEED_A_PEER])
def test_a_benchmark_writes_its_table_on_the_smoke_budget(name, tmp_path):
    script = WORKFLOWS / "benchmarks" / f"{name}.py"
    subprocess.run([sys.executable, script, "--budget", "smoke", "--out", tmp_path], check=True)
    assert len((tmp_path / f"{name}.csv").read_text().splitlines()) > 1
