"""Networks beside neural processes on the same tasks, which section 6.2 of Foong (2022) only discusses.

Each network is fitted to one task's context, with the library's default prior. Each process is first trained
on other tasks from the same Matérn process, and the true Gaussian process is the ceiling.
"""

import time
from dataclasses import replace

import pandas as pd
from support.network_sweeps import save, start, swept

import ppl_models as ppl

PROCESS = ppl.Process("matern", noise_variance=0.01)


def predicted(case: ppl.Case) -> pd.DataFrame:
    """For each target: the predictive distribution, and its task's score and time."""
    is_process, parts = "train.steps" in case.settings, []
    trained, context = case.fit() if is_process else None, case.data["context"]
    for task, targets in case.data["test"].groupby("task"):
        began, task_context = time.perf_counter(), context[context.task == task]
        run, given = (
            (trained, {"context": task_context}) if trained else (case.fit(task_context[["x", "y"]]), {})
        )
        prediction = run.predict(targets, **given)[["task", "x", "y", "mean", "lower", "upper"]]
        about = {"seconds": time.perf_counter() - began, "training_seconds": is_process * run.record.seconds}
        about |= {
            "converged": run.check().converged,
            "log_likelihood": run.score(targets, **given).log_likelihood,
        }
        parts.append(prediction.assign(**about))
    return pd.concat(parts)


def main() -> None:
    budget, out = start(__file__, __doc__)
    context, targets = replace(PROCESS, context=(10, 40)).tables(budget["tasks"], seed=1)
    given = {"test": targets, "context": context}
    networks = {"data": {"matern": given | {"rows": context, "target": "y"}}, "inference": budget["backends"]}
    networks["models"] = {"bnn": {"likelihood": "gaussian"}}
    processes = {"data": {"matern": given | {"rows": PROCESS}}, "models": budget["processes"]}
    rows = swept(
        [processes | {"settings": {"train.steps": budget["steps"]}}, networks], budget, out, predicted
    ).table
    rows["method"] = rows.model.where(rows.model != "bnn", "bnn, " + rows.inference)
    exact = (
        PROCESS.exact(targets, context).eval("lower = mean - 1.645 * sd").eval("upper = mean + 1.645 * sd")
    )
    rows = pd.concat([exact.assign(method="true process"), rows]).assign(
        covered=lambda frame: frame.y.between(frame.lower, frame.upper)
    )
    measures = ["log_likelihood", "covered", "converged", "seconds", "training_seconds"]
    scores = (
        rows.astype(dict.fromkeys(measures, float)).groupby(["method", "task"], sort=False)[measures].mean()
    )
    scores = scores.reset_index().assign(context=lambda frame: frame.task.map(context.task.value_counts()))
    save(scores.assign(hardware=rows.hardware.dropna().iloc[0]), out / "scores.csv", budget)


if __name__ == "__main__":
    main()
