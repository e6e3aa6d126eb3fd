"""Pyro's NUTS and `laplace-torch`, fitted to exported problems, and ranked beside this package's backends.

It needs `--set peer_python=PATH`, an interpreter that has both. They see only the three exported files.
An answer that is already in the output folder is kept.
"""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import command_line, write

import ppl_models as ppl


def skewed(rows: int = 30) -> pd.DataFrame:
    """A positive `yield` with multiplicative noise, which the default model warps."""
    rng = np.random.default_rng(0)
    dose, site = rng.uniform(0, 5, rows).round(2), rng.choice(["north", "south"], rows)
    logs = rng.normal(0.5 * dose + np.sin(dose) + 0.5 * (site == "south"), 0.5)
    return pd.DataFrame({"dose": dose, "site": site, "yield": np.exp(logs).round(2)})


PLAIN = {"width": 16, "activation": "tanh", "weight_scale": 2, "bias_scale": 1, "noise": 0.3}
PROBLEMS: dict[str, tuple[pd.DataFrame, dict[str, Any]]] = {
    "plain": (ppl.example("gap")[::5], PLAIN),
    "warped": (skewed(), {"width": 8}),
}


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("peer_python",))
    if "peer_python" not in budget:
        raise SystemExit(__doc__)
    rows = []
    for name in budget["problems"]:
        (table, model), folder = PROBLEMS[name], out / "audits" / name
        audit = ppl.audit(table, table.columns[-1], model=model, inference=budget["backends"], out=folder)
        ppl.export(folder / "reference.nc", folder)
        answers = {method: folder / f"{method}.csv" for method in ("pyro-nuts", "laplace-torch")}
        for method, answer in [pair for pair in answers.items() if not pair[1].exists()]:
            script = Path(__file__).parent / "peers/run_exported.py"
            subprocess.run(
                [budget["peer_python"], script, method, folder, answer, str(budget["draws"])], check=True
            )
        comparison = ppl.compare(audit.reference_run, *(run.source for run in audit.runs), *answers.values())
        comparison.save_report(folder / "report.html")
        for method, run in comparison.ranked():
            figures = {key: run[key] for key in ("rank", "verdict", "distance", "joint_distance", "seconds")}
            floor = {"distance_floor": comparison.noise_floor["distance"]}
            rows.append({"problem": name, "method": method} | figures | floor)
            write(rows, out / "outside_methods.csv", budget)


if __name__ == "__main__":
    main()
