"""Neural processes on synthetic tasks: Tables 5.1 and 5.3 and Figures 5.3, 5.11 and D.1 to D.3 of Foong
(2022), and the later benchmark of Bruinsma (2022).

Each row trains one model. `--set rows=A,B` runs a few, and the tables gather all that the folder holds.
"""

import warnings
from pathlib import Path
from typing import Any

from benchmarks.common import command_line, gathered_rows, save_summary
from support.synthetic_figures import draw_figures
from support.synthetic_scoring import cell
from support.synthetic_tables import write_tables
from support.synthetic_training import REGIMES, scored, trained

from ppl_models.models.processes.architecture import LATENT


def tables(row: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    run, (family, name, label) = trained(row, budget, out), row.split("/")
    model, facts, count = run.record.config["model"]["name"], run.check().facts, budget["test.tasks"]
    about = {"process": name, "steps": facts["steps"], "parameters": facts["parameters"]}
    about |= {"training_seconds": run.record.seconds, "trained_on": run.record.device}
    about["converged"] = float(run.check().converged)
    joint, fewer = "later" if family == "later" else "5.3", budget["test.slow_tasks"]
    if model in LATENT:
        objective, chosen = run.record.config["train"]["objective"], run.record.config["score"]["particles"]
        particles = chosen or budget[f"test.particles.{objective}"]
        ways = [(joint, label, fewer, {"score.particles": particles})]
    elif model == "convgnp":
        ways = [(joint, label, count, {})]
    else:
        tables = ["5.1", joint] if family == "thesis" else [joint]
        ways = [(table, label, count, {"score.autoregressive": False}) for table in tables]
        ways += [(joint, f"{label}, autoregressive", fewer, {})] * (label == "convcnp")
    return [
        {"model": way, "table": table, "regime": regime}
        | about
        | cell(run.using(settings), (table, name, regime), tasks, count, out)
        for table, way, tasks, settings in ways
        for regime in budget["test.regimes"]
    ]


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    if unknown := set(budget["test.regimes"]) - set(REGIMES):
        raise SystemExit(f"Unknown regimes {sorted(unknown)}. Choose from {REGIMES}.")
    for row in budget["rows"]:
        shown = scored(tables, row, budget, out)
        columns = ["table", "regime", "process", "model", "log_likelihood", "exact_joint"]
        print(shown.filter(columns).to_string(index=False), flush=True)
    rows = gathered_rows(out / "jobs", "tables", out / "rows.csv")
    save_summary(rows, out / "rows.csv")
    write_tables(rows, out)
    draw_figures(out)


if __name__ == "__main__":
    main()
