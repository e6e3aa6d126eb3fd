"""Every race against a peer, as one table with the spread over repeats.

Each side runs in a fresh process, with no compilation cache, and its answer is checked as well as its time.
A second call does only what `speed.csv` lacks. `--set races=A,B` picks some.
"""

import os
from typing import Any

import pandas as pd
import race_command
import race_fits
import race_kernels
import race_processes
import race_samplers
from common import command_line, machine, save_summary

# Each race, the kind of its repeats, and the interpreter that its peer needs.
RACES = {
    "samplers": (race_command.samplers, "usual", None),
    "hard_models": (race_samplers.hard_models, "long", None),
    "clusters": (race_samplers.clusters, "long", None),
    "convergence": (race_samplers.convergence, "long", None),
    "many_rows": (race_samplers.many_rows, "long", None),
    "growth": (race_kernels.growth, "usual", None),
    "bde": (race_fits.beside_bde, "long", "bde_python"),
    "variational": (race_fits.variational, "long", None),
    "laplace": (race_fits.laplace, "usual", "peer_python"),
    "steps": (race_processes.steps, "usual", None),
    "accuracy": (race_processes.accuracy, "long", "peer_python"),
    "command": (race_command.prediction, "usual", None),
    "many_predictions": (race_command.many_predictions, "usual", None),
    "kernels": (race_kernels.kernels, "usual", None),
}


def spread(values: pd.Series) -> str:
    low, middle, high = (f"{float(f'{quantile:.3g}'):g}" for quantile in values.quantile([0, 0.5, 1]))
    return "" if values.isna().all() else middle if low == high else f"{middle} ({low}–{high})"


def as_table(rows: pd.DataFrame) -> str:
    """Medians and ranges. The answer shown is the first wrong one, or else the first."""
    lines = ["| Work | Beside | Ours | Theirs | Ratio | Answer |", "|---" * 6 + "|"]
    rows = rows.fillna({"beside": ""}).assign(ratio=rows.theirs / rows.ours)
    for race in RACES:
        for (work, beside), repeats in rows[rows.race == race].groupby(["work", "beside"], sort=False):
            first, more = repeats.iloc[repeats.is_right.argmin()], "> " * bool(repeats.is_cut_off.any())
            cells = [work, beside, f"{spread(repeats.ours)} {first.unit}", more + spread(repeats.theirs)]
            cells += [more + spread(repeats.ratio), "**short:** " * (not first.is_right) + first.answer]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("peer_python", "bde_python"))
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    rows: list[Any] = pd.read_csv(path).to_dict("records") if (path := out / "speed.csv").exists() else []
    for name in budget["races"]:
        race, kind, needs = RACES[name]
        for seed in range(budget[f"repeats.{kind}"] if needs is None or needs in budget else 0):
            done = {row["work"] for row in rows if (row["race"], row["seed"]) == (name, seed)}
            for results in race(budget, seed, done):
                about = {"race": name, "seed": seed, "budget": budget["budget"], "machine": machine()}
                rows += [result._asdict() | about for result in results]
                save_summary(pd.DataFrame(rows), path)
                print(*results, sep="\n", flush=True)
    print(as_table(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
