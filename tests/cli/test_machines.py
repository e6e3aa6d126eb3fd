"""The command on machines unlike ours: another code page, little memory, a full cache."""

import io
import operator
import os
import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from support import QUICK, mixed_table, sine_table

import ppl_models
from ppl_models import memory
from ppl_models.cli import cache
from ppl_models.cli.main import main
from ppl_models.runs import problem

GP = "--inference nngp --set model.noise=0.3 --set model.weight_scale=2 --set model.bias_scale=1"


def test_a_console_in_cp1252_gets_text_and_a_table_loses_no_letter(ppl, monkeypatch):
    mixed_table().replace({"north": "北"}).to_csv("rows.csv", index=False)
    ppl(f"fit rows.csv --target response {GP} --out gp.nc")

    def printed(line):
        monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        stream.flush()
        assert stop.value.code == 0
        return stream.buffer.getvalue()

    assert "model.width" in printed("list").decode("cp1252")
    assert "±" in printed("score gp.nc rows.csv").decode("cp1252")
    assert set(pd.read_csv(io.BytesIO(printed("predict gp.nc rows.csv"))).site) == {"北", "south"}


@pytest.mark.parametrize("file", ["job/memory.max", "memory/job/step/memory.limit_in_bytes"])
def test_a_containers_memory_cap_is_the_limit(file, ppl, monkeypatch):
    Path("cgroup").write_text("0::/job/step\n")
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text("2000000000\n")
    monkeypatch.setattr(memory, "CGROUPS", Path.cwd())
    monkeypatch.setattr(memory, "PROCESS_CGROUP", Path("cgroup"))
    line = "fit rows.csv --target response --inference laplace --set inference.laplace.curvature=full"
    assert "and 1.5 GB can be used" in ppl(f"{line} --set model.width=1500 --out run.nc").err


def test_ulimit_and_the_device_cap_memory_too(monkeypatch):
    resource = pytest.importorskip("resource")
    before, size = resource.getrlimit(resource.RLIMIT_AS), memory.psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (size + 10**9, before[1]))
    try:
        assert memory.memory_limit() == pytest.approx(1e9, rel=0.2)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    card = type("Card", (), {"memory_stats": lambda _: {"bytes_limit": 123}})
    monkeypatch.setattr(memory, "current_device", card)
    assert memory.memory_limit() == 123


def test_xla_running_out_of_memory_is_one_message(ppl, monkeypatch):
    monkeypatch.setattr(problem, "infer", lambda *_: jax.numpy.ones(2**50).block_until_ready())
    assert ppl("fit rows.csv --target response --out run.nc").status.startswith("Error: Out of memory")
    with pytest.raises(MemoryError, match="fewer rows"):
        ppl_models.fit(sine_table(), "y")


def test_compiled_code_is_released_once_there_is_much_of_it(monkeypatch):
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(memory, "_compiled", Counter())
    monkeypatch.setattr(memory, "_MOST_PROGRAMS", 2)
    for size in (1, 2, 2, 2):
        jax.jit(operator.neg)(np.zeros((size, 7, 3)))
        memory.release_compiled_code()
    assert not cleared
    jax.jit(operator.neg)(np.zeros((3, 7, 3)))
    ppl_models.fit(sine_table(), "y", model=QUICK, inference="nngp")
    assert cleared == [True]


def test_the_cache_is_pruned_once_and_not_at_each_compilation(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.setattr(cache, "_MOST_BYTES", 25)
    with cache.compilation_cache():
        assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ
        for age in range(5):
            (path := Path(os.environ["JAX_COMPILATION_CACHE_DIR"], str(age))).write_bytes(bytes(10))
            os.utime(path, (1000 - age,) * 2)
    assert sorted(file.name for file in path.parent.iterdir()) == ["0", "1"]
