"""What the workflows share: their command line, their data, and a fresh process for each timing."""

import argparse
import hashlib
import json
import multiprocessing
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import infer_dtype, is_numeric_dtype

import ppl_models as ppl
from ppl_models.data.datasets.uci import uci_table
from ppl_models.files import replacing
from ppl_models.settings import flatten, parse_assignments

FILES = {
    "two-clusters": "hmc_reference/inbetween_origin.csv",
    "mcycle": "tabular/mcycle.csv",
}
# Published figures and the peers count every row of a table, and some tables repeat rows.
EVERY_ROW = {"data.keep_duplicates": True}


def command_line(
    script: str, description: str | None, optional: tuple[str, ...] = ()
) -> tuple[dict[str, Any], Path]:
    """The chosen budget from the TOML file beside `script`, and the output folder.

    `--set` takes the budget's own keys, and those that start with one of `optional`.
    """
    budgets = tomllib.loads(Path(script).with_suffix(".toml").read_text())
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--budget", choices=list(budgets), default="laptop")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override the budget")
    arguments = parser.parse_args()
    budget, overrides = flatten(budgets[arguments.budget]), parse_assignments(arguments.set)
    for key, value in overrides.items():
        if key not in budget and not key.startswith(optional):
            parser.error(f"unknown key {key!r}; this workflow takes {', '.join([*budget, *optional])}")
        if isinstance(budget.get(key), list) and not isinstance(value, list):
            words = value.split(",") if isinstance(value, str) else [value]
            overrides[key] = [int(word) if str(word).isdigit() else word for word in words]
    arguments.out.mkdir(parents=True, exist_ok=True)
    return budget | overrides | {"budget": arguments.budget}, arguments.out


def table(name: str) -> pd.DataFrame:
    """A data set whose last column is the target."""
    if name.startswith("example:"):
        return ppl.example(name.removeprefix("example:"))
    if name == "diabetes":
        from sklearn.datasets import load_diabetes

        return load_diabetes(as_frame=True).frame
    if name == "penguins":
        rows = pd.read_csv(public_file("tabular/penguins.csv"))
        return rows[[*rows.columns.drop("species"), "species"]]
    if name not in FILES:
        return uci_table(name)
    return pd.read_csv(public_file(FILES[name]))


def public_file(name: str) -> Path:
    if not (path := Path(os.environ.get("PPL_DATA_DIR", ".")) / name).exists():
        raise SystemExit(f"This needs {name} under PPL_DATA_DIR; see docs/development.md.")
    return path


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that no timing gains from another's compilation."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except SystemExit as error:  # Dask's way of pickling it loses its code, and so would mean success.
            raise SystemExit(*error.args) from None


def timed_command(arguments: list[str], folder: Path) -> tuple[dict[str, float], str]:
    """The time and peak memory of a `ppl` command in a process of its own, and what it printed."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "ppl_models", *arguments], cwd=folder, stdout=out, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, _, _ = time.perf_counter() - start, out.seek(0), log.seek(0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            raise SystemExit(f"ppl {' '.join(arguments)} failed:\n{log.read()[-2000:]}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return {"seconds": seconds, "peak_mb": round(megabytes)}, out.read()


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def fitted_once(path: Path, *data: Any, **options: Any) -> ppl.Run:
    """A run, which is fitted only if `path` lacks it, and goes on if it was cut off."""
    if not path.exists():
        checkpoint = path.with_suffix(".checkpoint")
        ppl.fit(*data, checkpoint=checkpoint, **options).save(path)
        checkpoint.unlink(missing_ok=True)
    return ppl.load(path)


def cached_rows(
    path: Path,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    supersedes: bool = False,
    **labels: Any,
) -> pd.DataFrame:
    """The rows that a function returns in a fresh process. It is called only if `path` lacks them.

    A path that ends in a `digest` and `supersedes` others removes those that differ only in it.
    """
    if not path.exists():
        rows = pd.DataFrame(in_fresh_process(function, *arguments)).assign(**labels, machine=machine())
        with replacing(path) as temporary:
            as_dataset(rows).to_netcdf(temporary)
    for stale in set(path.parent.glob(f"{path.stem[:-8]}????????.nc") if supersedes else ()) - {path}:
        stale.unlink()
    return xr.load_dataset(path).to_dataframe()


def gathered_rows(folder: Path, prefix: str, summary: Path | None = None) -> pd.DataFrame:
    """What the jobs in `folder` gave. An earlier `summary` adds each `row` that has no job there."""
    paths = sorted(folder.glob(f"{prefix}*.nc"))
    parts = [xr.load_dataset(path).to_dataframe() for path in paths]
    if summary and summary.exists():
        earlier = pd.read_csv(summary, dtype={"table": str})
        parts.append(earlier[~earlier.row.isin([row for part in parts for row in part.row])])
    return pd.concat(parts, ignore_index=True)


def save_summary(rows: pd.DataFrame, path: Path) -> None:
    """As CSV to read, and beside it as netCDF to analyse."""
    with replacing(path) as text, replacing(path.with_suffix(".nc")) as netcdf:
        rows.to_csv(text, index=False, float_format="%.4g")
        as_dataset(rows).to_netcdf(netcdf)


def as_dataset(rows: pd.DataFrame) -> xr.Dataset:
    """A column that holds anything but numbers or flags becomes text."""

    def values(column: pd.Series) -> np.ndarray:
        if is_numeric_dtype(column := column.infer_objects()):
            return column.to_numpy()
        if infer_dtype(column) in ("boolean", "floating", "integer", "mixed-integer-float"):
            return column.astype(float).to_numpy()
        return column.astype(object).map(str, na_action="ignore").fillna("").to_numpy(object)

    return xr.Dataset(
        {str(name).replace("/", "_"): ("index", values(column)) for name, column in rows.items()}
    )


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


@cache
def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.machine()
    card = "" if (device := in_fresh_process(_device)) == "cpu" else f"{device}, "
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    libraries = f"JAX {version('jax')}, NumPyro {version('numpyro')}"
    return f"{card}{cores} core{'s' * (cores != 1)} of {processor}, {libraries}"


def _device() -> str:
    """Asked in another process, so that this one holds none of a GPU's memory."""
    import jax

    return jax.devices()[0].device_kind


def write(rows: list[dict[str, Any]], path: Path, budget: dict[str, Any]) -> None:
    """Save the rows so far, with what they were measured on, and show the latest."""
    save_summary(pd.DataFrame(rows).assign(budget=budget["budget"], machine=machine()), path)
    print(
        ", ".join(
            f"{key} {value:.4g}" if isinstance(value, Real) else f"{key} {value}"
            for key, value in rows[-1].items()
        ),
        flush=True,
    )
