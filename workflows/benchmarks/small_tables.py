"""`ppl fit`, with no flag but the target, on small real tables: beside a warped Gaussian process and peers.

With `--set peer_python=PATH`, an interpreter that has stochtree and CatBoost, the peers run on the same
splits. Seeds 1 to 3 are for developing a model, and seed 0 is for reporting it.
"""

import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import racing
import warped_gp
from common import cached_rows, command_line, public_file, save_summary, table, timed_command
from quantile_scores import LEVELS, coverage, crps
from scipy.stats import gmean

import ppl_models as ppl

MOST_TRAINING_ROWS, MOST_TEST_ROWS = 300, 400
DRAWS = 1000  # Their quantiles raise the CRPS by about one part in this many.
# The first is the baseline, by whose loss the others' are divided.
NUMERIC_METHODS = ("warped_gp", "ppl", "bart", "catboost")
CLASS_METHODS = ("logistic", "ppl", "catboost_classifier", "gp_classifier")

Answer = tuple[np.ndarray, dict[str, Any]]  # quantiles or probabilities, and what they cost


def split(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = table(name) if ":" in name else pd.read_csv(public_file(f"tables/{name}.csv"))
    order = np.random.default_rng(seed).permutation(len(rows))
    training, rest = np.split(order, [min(int(0.7 * len(rows)), MOST_TRAINING_ROWS)])
    return rows.iloc[training], rows.iloc[rest[:MOST_TEST_ROWS]]


def ours(training: pd.DataFrame, test: pd.DataFrame, classes: list[Any], seed: int) -> Answer:
    """The time and memory are those of the whole command."""
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        training.to_csv((folder := Path(name)) / "rows.csv", index=False)
        command = ["fit", "rows.csv", "--target", training.columns[-1], "--out", "run.nc"]
        cost, _ = timed_command([*command, "--seed", str(seed)], folder)
        run = ppl.load(folder / "run.nc")
        predicted = run.predict(test.iloc[:, :-1], draws=0 if classes else DRAWS)
    cost["converged"] = float(run.check().converged)
    if classes:
        return predicted[[f"p_{label}" for label in classes]].to_numpy(), cost
    return np.quantile(predicted.filter(regex=r"^draw_\d+$"), LEVELS, axis=1).T, cost


def theirs(
    method: str, training: pd.DataFrame, test: pd.DataFrame, classes: list[Any], seed: int, python: str
) -> Answer:
    """They get standardised inputs, with a column for each category."""
    inputs = pd.get_dummies(pd.concat([training, test]).iloc[:, :-1], dtype=float).to_numpy(float)
    seen, y = inputs[: len(training)], training.iloc[:, -1].to_numpy()
    varies = seen.std(axis=0) > 0
    x, x_test = np.split((inputs - seen.mean(axis=0))[:, varies] / seen.std(axis=0)[varies], [len(seen)])
    if method == "warped_gp":
        start = time.perf_counter()
        return warped_gp.quantiles(x, y, x_test), {"seconds": time.perf_counter() - start}
    settings = {"method": method, "seed": seed} | ({} if classes else {"levels": LEVELS.tolist()})
    y = np.searchsorted(classes, y) if classes else y
    answer = racing.peer(python, "tables", settings, x=x, y=y, x_test=x_test)
    return np.array(answer.pop("predicted")), answer


def scored(name: str, kind: str, seed: int, method: str, python: str) -> list[dict[str, Any]]:
    """The `loss` is the CRPS or, for classes, the log loss."""
    training, test = split(name, seed)
    y, classes = test.iloc[:, -1].to_numpy(), sorted(set(training.iloc[:, -1])) if kind == "classes" else []
    given = training, test, classes, seed
    predicted, cost = ours(*given) if method == "ppl" else theirs(method, *given, python)
    if classes:
        scores = {"loss": -np.log(predicted[np.arange(len(y)), np.searchsorted(classes, y)]).mean()}
    else:
        scores = {"loss": crps(predicted, y), "coverage": coverage(predicted, y)}
    return [{"rows": len(training), "test_rows": len(test)} | scores | cost]


def with_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    baselines = rows.loss.where(rows.method.isin([NUMERIC_METHODS[0], CLASS_METHODS[0]]))
    return rows.assign(ratio=rows.loss / baselines.groupby([rows.table, rows.seed]).transform("first"))


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """For each method: over the numeric tables, and then over those of each kind."""
    rows = pd.concat([rows[rows.kind != "classes"].assign(kind="numeric"), rows])
    columns = {"ratio": ("ratio", gmean), "worst": ("ratio", "max"), "seconds": ("seconds", "median")}
    columns |= {name: (name, "mean") for name in ("coverage", "converged") if name in rows}
    return rows.groupby(["kind", "method"], sort=False).agg(fits=("loss", "size"), **columns)


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("peer_python",))
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    (out / "jobs").mkdir(exist_ok=True)
    python, parts = budget.get("peer_python", ""), []
    kinds = {key.removeprefix("tables."): names for key, names in budget.items() if key.startswith("tables.")}
    for seed in budget["seeds"]:
        for kind, name in [(kind, name) for kind, names in kinds.items() for name in names]:
            for method in CLASS_METHODS if kind == "classes" else NUMERIC_METHODS:
                if python or method in ("ppl", "warped_gp"):
                    path = out / "jobs" / f"{name.replace(':', '-')}-{seed}-{method}.nc"
                    labels = {"table": name, "kind": kind, "seed": seed, "method": method}
                    parts.append(cached_rows(path, scored, (*labels.values(), python), **labels))
                    print(*labels.values(), f"loss {parts[-1].loss.item():.4g}", flush=True)
    rows = with_ratios(pd.concat(parts, ignore_index=True)).assign(budget=budget["budget"])
    first = ["table", "kind", "seed", "method", "ratio"]
    save_summary(rows[[*first, *rows.columns.drop(first)]], out / "small_tables.csv")
    print(summary(rows).round(2).to_string())


if __name__ == "__main__":
    main()
