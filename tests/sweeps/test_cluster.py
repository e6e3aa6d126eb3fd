import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from support import QUICK, sine_table

import ppl_models as ppl

DASK = str(Path(sys.executable).with_name("dask"))
VARYING = ["seconds", "job_seconds", "hardware"]


def until(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, each in a folder of its own."""
    processes, contact = [], tmp_path / "scheduler.json"

    def launch(*arguments):
        (folder := tmp_path / f"node {len(processes)}").mkdir()
        command = [
            DASK,
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        launch("scheduler", "--port", "0", "--scheduler-file", contact)
        address = json.loads(until(lambda: contact.exists() and contact.read_text()))["address"]
        for _ in range(2):
            launch("worker", address, "--no-nanny", "--memory-limit", "0")
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield address, client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_worker_killed_in_mid_run_costs_nothing(cluster, tmp_path, monkeypatch):
    address, client, workers = cluster
    monkeypatch.chdir(tmp_path)
    sine_table(30).to_csv("rows.csv", index=False)
    description = {
        "data": {"sine": {"rows": "rows.csv", "target": "y", "holdout": 0.2}},
        "models": {"small": QUICK},
        "inference": ["dropout", "nngp"],
        "seeds": [0, 1, 2],
    }
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(ppl.sweep, description, "spread", scheduler=address)
        until(lambda: sum(map(bool, client.processing().values())) == 2 or pending.done())
        if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1:
            assert not os.sched_getaffinity(workers[0].pid) & os.sched_getaffinity(workers[1].pid)
        workers[0].kill()
        spread = pending.result(timeout=600)
    serial = ppl.sweep(description, "serial", workers=0)

    assert (spread.failures, len(spread.table), len(list(Path("spread/runs").iterdir()))) == ([], 6, 12)
    pd.testing.assert_frame_equal(*(done.table.drop(columns=VARYING) for done in (spread, serial)), rtol=1e-9)
    for name in serial.table.run:
        xr.testing.assert_allclose(
            *(xr.load_dataset(done.file(name), group="function") for done in (spread, serial))
        )


@pytest.mark.slow
@pytest.mark.parametrize("attempts", [1, 2])
def test_a_job_that_kills_its_worker_fails_alone(attempts, tmp_path, monkeypatch):
    monkeypatch.setattr("ppl_models.sweeps.cluster._ATTEMPTS", attempts)

    def job(case):
        if case.settings["seed"]:
            os._exit(1)
        return {"rows": len(case.data["rows"])}

    result = ppl.sweep(
        {"data": {"sine": {"rows": sine_table()}}, "seeds": [1, 0]}, tmp_path, workers=1, job=job
    )
    assert [(row["seed"], f"died {attempts} time" in row["error"]) for row in result.failures] == [(1, True)]
    assert result.table.rows[1] == 100
