"""The tables of `np_synthetic.py`."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from support.synthetic_training import REGIMES

from ppl_models.data.datasets.processes import KERNELS

PUBLISHED = tomllib.loads(Path(__file__).with_name("synthetic_published.toml").read_text())
MODELS = ("cnp", "acnp", "convcnp", "tnp", "convgnp", "lnp", "anp", "convlnp")
TITLES = {
    "5.1": "Table 5.1: marginal log-likelihood",
    "5.3": "Table 5.3: joint log-likelihood",
    "later": "The later benchmark: joint KL divergence, or on the sawtooth log-likelihood",
}
LEGEND = """# Neural processes on synthetic tasks

Written by `workflows/np_synthetic.py`. Figures are log-likelihoods for each target point, ± one standard
error, with the published one in brackets where there is one. A model without `@` has this library's
architecture, and its brackets hold the figure for the source's best model of that name. Figures for a latent
model are lower bounds. The exact rows are the true Gaussian process. Its marginal score on each task is a
control variate for the other rows, so they all stand for the same tasks, though the slow ones were scored on
fewer. `rows.csv` has each cell's tasks, particles, training steps and hardware.
"""


def published(table: str, regime: str, model: str, process: str) -> float:
    models = PUBLISHED[table].get(regime, {})
    found = [models[name] for name in (model, f"{model}@thesis", f"{model}@thesis-xl") if name in models]
    return found[0][PUBLISHED["processes"].index(process)] if found else np.nan


def write_tables(rows: pd.DataFrame, out: Path) -> None:
    lines = [LEGEND]
    for table, title in TITLES.items():
        scored = rows[rows.table == table]
        processes = [name for name in PUBLISHED["processes"] if name in set(scored.process)]
        lines += [f"## {title}\n"] * bool(processes)
        for regime in (regime for regime in REGIMES if regime in set(scored.regime)):
            here = scored[scored.regime == regime]
            lines += [f"| {regime} | {' | '.join(processes)} |", "|---" * (len(processes) + 1) + "|"]
            for model in ["exact, joint", "exact, marginal", *sorted(set(here.model), key=_order)]:
                cells = [_cell(table, regime, model, name, here[here.process == name]) for name in processes]
                lines.append(f"| {model} | {' | '.join(cells)} |")
            lines.append("")
    (out / "tables.md").write_text("\n".join(lines), encoding="utf-8")


def _order(model: str) -> tuple[bool, int, str]:
    return "@" in model, MODELS.index(re.split("[-@,]", model)[0]), model


def _cell(table: str, regime: str, model: str, process: str, rows: pd.DataFrame) -> str:
    is_exact, as_kl = model.startswith("exact"), table == "later" and process in KERNELS
    if is_exact and process not in KERNELS:
        return "–"
    rows, theirs = rows if is_exact else rows[rows.model == model], published(table, regime, model, process)
    text = ""
    if len(rows):
        row = rows.iloc[0]
        value = row[model.replace(", ", "_")] if is_exact else row.log_likelihood
        text = (
            f"{row.exact_joint - value:.3f}"
            if as_kl
            else f"{value:.2f}" + ("" if is_exact else f" ± {row.se:.2f}")
        )
    return (text if np.isnan(theirs) or not text else f"{text} ({theirs:.2f})").replace("-", "−")
