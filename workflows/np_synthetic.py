"""Neural processes on synthetic tasks: Tables 5.1 and 5.3 and Figures 5.3 and 5.11 of Foong (2022), and
the later benchmark of Bruinsma (2022).

Each row trains one model. `--set rows=A,B` runs a few, and the tables gather all that the folder holds.
"""

import warnings
from pathlib import Path
from typing import Any

from benchmarks.common import as_dataset, command_line, gathered_rows
from support.synthetic_summary import draw_figures, write_tables
from support.synthetic_training import REGIMES, ceilings, scored, test_process, trained

from ppl_models.files import replacing
from ppl_models.models.processes.architecture import LATENT


def tables(row: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    run, (family, name, label) = trained(row, budget, out), row.split("/")
    model, diagnostics, results = run.record.config["model"]["name"], run.check().facts, []
    about = {"process": name, "steps": diagnostics["steps"], "parameters": diagnostics["parameters"]}
    about |= {"training_seconds": run.record.seconds, "converged": float(run.check().converged)}
    if model in LATENT:
        ways = {label: {"score.particles": budget["test.particles"]}}
    elif model == "convgnp":
        ways = {label: {}}
    else:
        ways = {label: {"score.autoregressive": False}, f"{label}, autoregressive": {}}
    for table in (
        ["later"] if family == "later" else ["5.3"] if model in (*LATENT, "convgnp") else ["5.1", "5.3"]
    ):
        for regime in budget["test.regimes"]:
            process = test_process(table, name, regime)
            context, targets = process.tables(budget["test.tasks"], seed=1)
            cell = {"table": table, "regime": regime} | about | ceilings(process, context, targets)
            for way, settings in list(ways.items())[: 1 if table == "5.1" else None]:
                score = run.using(settings).score(targets, context=context)
                value = {"log_likelihood": score.joint_log_likelihood, "se": score.joint_log_likelihood_se}
                results.append(
                    {"model": way, "tasks": score.tasks, "estimator": score.estimator} | cell | value
                )
    return results


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    if unknown := set(budget["test.regimes"]) - set(REGIMES):
        raise SystemExit(f"Unknown regimes {sorted(unknown)}. Choose from {REGIMES}.")
    for row in budget["rows"]:
        shown = scored(tables, row, budget, out)
        columns = ["table", "regime", "process", "model", "log_likelihood", "exact_joint"]
        print(shown.filter(columns).to_string(index=False), flush=True)
    rows = gathered_rows(out / "jobs", "tables", out / "rows.csv")
    with replacing(out / "np_synthetic.nc") as temporary:
        as_dataset(rows).to_netcdf(temporary)
    write_tables(rows, out)
    draw_figures(out)


if __name__ == "__main__":
    main()
