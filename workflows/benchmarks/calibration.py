"""How often the audit calls an exact run `faithful`, and what a reference that was cut short says of one.

Each run of `auto` is judged against the next, which is independent of it and keeps as many draws as an
audit's reference does. So is a table of its draws, as if from an outside method.
"""

import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from common import command_line, table, write

import ppl_models as ppl

THESIS = {"width": 50, "activation": "relu", "weight_scale": 4, "bias_scale": 1, "noise": 0.1}
GAP = table("example:gap")
CLASSES = np.where(np.random.default_rng(0).normal(GAP.response, 0.5) > 3.3, "high", "low")
PROBLEMS: dict[str, tuple[pd.DataFrame, dict[str, Any]]] = {
    "two clusters": (table("example:two-clusters"), {"model": THESIS, "data.standardize": False}),
    "example": (GAP, {}),
    "skewed": (GAP.assign(response=np.exp(2 * GAP.response))[::2], {}),
    "classes": (GAP.assign(response=CLASSES)[::2], {}),
}


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    warnings.simplefilter("ignore")
    rows: list[dict[str, Any]] = []
    for name in budget["problems"]:
        (frame, settings), found = PROBLEMS[name], defaultdict(list)
        settings = settings | {"inference.auto.enough_draws": 400}
        short = settings | {"inference.auto.max_evaluations": budget["short_cap"]}
        run = ppl.fit(frame, frame.columns[-1], settings=settings)
        for seed in range(1, budget["pairs"] + 1):
            reference = ppl.fit(frame, frame.columns[-1], settings=settings, seed=seed)
            probes = reference.preprocessor.encoding.decode_inputs(reference.diagnostics.probes.x)
            pairs = {
                "a run": (reference, run),
                "its draws": (reference, run.predict(probes, draws=1000, smooth=True)),
            }
            if name in budget["cut_short"]:
                pairs["a run, against a reference cut short"] = (
                    ppl.fit(frame, frame.columns[-1], settings=short, seed=seed),
                    run,
                )
            for kind, pair in pairs.items():
                found[kind] += ppl.compare(*pair).runs
            run = reference
        for kind, runs in found.items():
            counts = {
                verdict: sum(one.verdict == verdict for one in runs) for verdict in ("faithful", "unknown")
            }
            row = {"table": name, "judged": kind, "pairs": len(runs), **counts}
            row["convicted"] = len(runs) - sum(counts.values())
            row["wrong_correlations"] = sum(one.has_wrong_correlations for one in runs)
            row |= {f"largest_{key}": max(one[key] for one in runs) for key in ("distance", "joint_distance")}
            row["largest_interval_change"] = max(abs((one.worst_interval()[1] or 1) - 1) for one in runs)
            rows.append(row)
            write(rows, out / "calibration.csv", budget)


if __name__ == "__main__":
    main()
