"""A process that is fine-tuned on ten series, beside the same one untuned and one trained on those ten alone.

`synthetic` goes from a Matérn process to a smoother and less noisy one. `rrlyrae` goes from stars' light
curves in the g band to other stars' in the z band, where they are flatter and noisier.
"""

import warnings

import numpy as np
import pandas as pd
from common import command_line, public_file, write

import ppl_models as ppl

ROLES = {"series": "task", "coords": "x"}


def study(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The series to train on first, and those of the new kind."""
    if name == "synthetic":
        kinds = (("matern", 0.1, 0), ("noisy-mixture", 0.01, 1))
        return tuple(
            ppl.Process(kernel, noise_variance=noise, targets=(40, 40)).tables(400, seed=seed)[1]
            for kernel, noise, seed in kinds
        )
    curves, periods = (
        pd.read_csv(public_file(f"series/rrlyrae_{part}")) for part in ("lightcurves.csv.gz", "periods.csv")
    )
    rows = curves.merge(periods).eval("x = (mjd - g_epoch_mjd) / period_days % 1").query("mag < 30")
    rows = rows.assign(task=pd.factorize(rows.star_id)[0], y=rows.mag)
    return tuple(
        rows.query(f"band == '{band}' and task % 2 == {half}")[["task", "x", "y"]]
        for half, band in enumerate("gz")
    )


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    warnings.simplefilter("ignore")
    rows, brief = [], {"train.steps": budget["tuning_steps"]}
    for name in budget["sets"]:
        old, new = study(name)
        first = ppl.fit(old, "y", **ROLES, settings={"train.steps": budget["steps"]})
        names = np.random.default_rng(0).permutation(new.task.unique())
        test = new[new.task.isin(names[-100:])].sample(frac=1, random_state=0)
        is_context = test.groupby("task").cumcount() < test.groupby("task").y.transform("size") // 3
        for repeat in range(budget["repeats"]):
            few = new[new.task.isin(names[10 * repeat :][:10])]
            runs = {
                "not tuned": first,
                "the ten alone": ppl.fit(few, "y", **ROLES, settings=brief),
                "fine-tuned": ppl.fit(few, from_run=first, settings=brief),
            }
            for method, run in runs.items():
                score = run.using({"score.autoregressive": False}).score(
                    test[~is_context], context=test[is_context]
                )
                figures = {key: score[key] for key in ("log_likelihood", "rmse", "coverage")}
                rows.append({"set": name, "repeat": repeat, "method": method} | figures)
                write(rows, out / "fine_tuning.csv", budget)


if __name__ == "__main__":
    main()
