"""How often the audit calls an exact run `faithful`, and what a reference that was cut short says of one.

Every pair is two independent runs of `auto` on the same rows.
"""

import warnings
from collections import Counter
from typing import Any

from common import command_line, table, write

import ppl_models as ppl

THESIS = {"width": 50, "activation": "relu", "weight_scale": 4, "bias_scale": 1, "noise": 0.1}
SETTINGS: dict[str, dict[str, Any]] = {
    "example:two-clusters": {"model": THESIS, "data.standardize": False},
    "example:gap": {},
}


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    rows: list[dict[str, Any]] = []
    for name, settings in SETTINGS.items():
        frame = table(name)
        verdicts: dict[str, Counter[str]] = {"converged": Counter(), "cut short": Counter()}
        short = settings | {"inference.auto.max_evaluations": budget["short_cap"]}
        for pair in range(budget["pairs"]):
            run, *references = (
                ppl.fit(frame, frame.columns[-1], settings=chosen, seed=3 * pair + index)
                for index, chosen in enumerate((settings, settings, short))
            )
            for counts, reference in zip(verdicts.values(), references, strict=True):
                counts[ppl.compare(reference, run).runs[0].verdict] += 1
        for kind, counts in verdicts.items():
            found = {verdict: counts[verdict] for verdict in ("faithful", "unknown")}
            wrong = counts.total() - sum(found.values())
            rows.append(
                {"table": name, "reference": kind, "pairs": counts.total(), **found, "convicted": wrong}
            )
            write(rows, out / "calibration.csv", budget)


if __name__ == "__main__":
    main()
