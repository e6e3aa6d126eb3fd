"""`ppl audit` on every row of real tables, with the default model: time, memory, convergence and verdicts.

Each table in `scored` is audited again on the training rows of standard split 0, for its test scores.
"""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
from common import command_line, table, timed_command, write

from ppl_models.data.tables.splits import uci_split


def audit(folder: Path, rows: pd.DataFrame, test: pd.DataFrame | None, seed: int) -> dict[str, Any]:
    """Time the whole command, in a process of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / "rows.csv", index=False)
    command = ["audit", "rows.csv", "--target", rows.columns[-1], "--out", ".", "--seed", str(seed), "--json"]
    command += ["--set", "data.keep_duplicates=true"]
    if test is not None:
        test.to_csv(folder / "test.csv", index=False)
        command += ["--test", "test.csv"]
    cost, printed = timed_command(command, folder)
    return {"rows": len(rows)} | cost | summarise(json.loads(printed))


def summarise(result: dict[str, Any]) -> dict[str, Any]:
    reference, score = result["reference"], result["reference_score"]
    row = {key: reference[key] for key in ("converged", "ess_bulk", "ess_tail", "r_hat_limit", "divergences")}
    row |= {f"r_hat_{name}": region["r_hat"] for name, region in reference["regions"].items()}
    row |= {"reference_seconds": result["reference_seconds"], "evaluations": reference["budget"]["used"]}
    row |= {"noise": result["scales"].get("noise")}
    row |= {key: score[key] for key in ("basis", "log_likelihood", "log_likelihood_se", "rmse", "coverage")}
    for run in result["runs"]:
        worst = max(filter(None, run["overconfidence"].values()), default=None)
        row |= {run["inference"]: run["verdict"], f"{run['inference']}_overconfidence": worst}
    return row


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    jobs = [(name, "all", table(name), None) for name in budget["tables"]]
    jobs += [(name, "split 0", *uci_split(table(name), 0)) for name in budget["scored"]]
    rows: list[dict[str, Any]] = []
    for seed in budget["seeds"]:
        for name, part, training, test in jobs:
            folder = out / "audits" / f"{name.removeprefix('example:')}-{part.replace(' ', '')}-{seed}"
            rows.append({"table": name, "part": part, "seed": seed} | audit(folder, training, test, seed))
            write(rows, out / "tables.csv", budget)


if __name__ == "__main__":
    main()
