"""The first finding and Figure 1 of Allingham, Antorán and Fortuin (2023), on a small CNN.

Does the posterior predict better than one trained network, and does Laplace on a subnetwork (Daxberger et al.
2021) withstand rotation? Every choice is made on validation images, which are never rotated.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from benchmarks.common import cached_rows, command_line, digest, save_summary
from scipy.special import logsumexp
from support.digits import digits

import ppl_models as ppl
from ppl_models.distributions.block_gaussian import BlockGaussian
from ppl_models.inference.density import Density
from ppl_models.plots.style import house_style
from ppl_models.runs.run import PosteriorRun
from ppl_models.settings import section

PRECISIONS = (0.1, 1.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 10_000.0)  # as multiples of the prior's


def row_scores(run: PosteriorRun, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Those of the mixture, and the mean of those of a single draw or member."""
    x = run.preprocessor.encoding.encode_inputs(run.preprocessor.read(images, run.file_settings))
    p = run.predictor.marginals_at(x).location
    logs = np.log(p[:, np.arange(len(labels)), labels] + 1e-300)
    mixed = logsumexp(logs, axis=0, b=1 / len(logs))
    return {
        "accuracy": np.mean(p.mean(axis=0).argmax(axis=1) == labels),
        "log_likelihood": mixed.mean(),
        "log_likelihood_se": mixed.std() / len(mixed) ** 0.5,
        "one_draw_accuracy": np.mean(p.argmax(axis=2) == labels),
        "one_draw_log_likelihood": logs.mean(),
    }


def with_precision(run: PosteriorRun, precision: float) -> PosteriorRun:
    """A linearised Laplace approximation at the same mode, under a multiple of the prior's precision."""
    old = run.predictor
    blocks = [block._replace(sd=(block.sd**-2 - 1 + precision) ** -0.5) for block in old.gaussian.blocks]
    gaussian = BlockGaussian(old.gaussian.mean, blocks)
    draws = gaussian.sample(np.random.default_rng(0), old.draws_shape[1])[None].astype(np.float32)
    return replace(
        run, predictor=replace(old, gaussian=gaussian, sites=Density(old.model, 1).as_draws(draws))
    )


def job(label: str, weight_scale: float, budget: dict[str, Any]) -> list[dict[str, Any]]:
    """Laplace is scored twice: with its prior's precision tuned, and with the model's own."""
    warnings.simplefilter("ignore")
    data, settings = digits(budget), section(budget, f"methods.{label}")
    is_laplace = settings.get("backend") == "laplace"
    seeded = "map" if is_laplace else label  # The label decides the seed, so these share the mode of map.
    model = {"name": "cnn", "weight_scale": weight_scale, "bias_scale": 1}
    run = ppl.fit(
        data["rows"],
        data["target"],
        model=model,
        inference=seeded,
        settings={f"inference.{seeded}": settings},
    )
    check, (shifts, labels), rows = run.check(), data["test"], []
    versions = {label: (run, np.nan)}
    if is_laplace:
        found = [row_scores(with_precision(run, value), *data["validation"]) for value in PRECISIONS]
        best = PRECISIONS[int(np.argmax([scores["log_likelihood"] for scores in found]))]
        versions = {label: (with_precision(run, best), best), f"{label}, untuned": (run, 1.0)}
    for name, (version, precision) in versions.items():
        about = {"method": name, "weight_scale": weight_scale, "seconds": run.record.seconds}
        about |= {"converged": float(check.converged), "r_hat": check.r_hat or np.nan, "precision": precision}
        about["validation_log_likelihood"] = row_scores(version, *data["validation"])["log_likelihood"]
        for shift, images in shifts.items():
            rows.append(about | {"rotation": int(shift.split()[1])} | row_scores(version, images, labels))
    return rows


def draw(rows: pd.DataFrame, path: Path) -> None:
    rows = rows[~rows.method.isin(["subnetwork, untuned", "last-layer, untuned", "diagonal", "sghmc"])]
    with house_style():
        figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
        for ax, measure in zip(axes, ("accuracy", "log_likelihood"), strict=True):
            style = {"hue": "method", "style": "method", "markers": True, "palette": "colorblind"}
            sns.lineplot(rows, x="rotation", y=measure, legend=ax is axes[1], ax=ax, **style)
            ax.set(xlabel="rotation in degrees", ylabel=measure.replace("_", "-"))
        sns.move_legend(axes[1], "upper left", bbox_to_anchor=(1, 1), title=None)
        figure.savefig(path, dpi=90)


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("methods.",))

    def result(label: str, weight_scale: float) -> pd.DataFrame:
        own = {key: value for key, value in budget.items() if key.startswith(f"methods.{label}.")}
        own |= {key: value for key, value in budget.items() if not key.startswith(("methods.", "run"))}
        path = out / "jobs" / f"{label}-{weight_scale}-{digest(own)}.nc"
        return cached_rows(path, job, (label, weight_scale, own), supersedes=True)

    parts = []
    for label in budget["run"]:
        # The exact sampler chooses the prior's scale for itself, and the rest take the one that suits map.
        pilot, scales = label if label == "mclmc" else "map", budget["weight_scales"]
        scores = [result(pilot, scale).validation_log_likelihood[0] for scale in scales]
        parts.append(result(label, scales[int(np.argmax(scores))]))
    rows = pd.concat(parts, ignore_index=True).assign(budget=budget["budget"])
    save_summary(rows, out / "rotation.csv")
    print(rows[rows.rotation == 0].drop(columns=["machine", "budget"]).round(3).to_string())
    draw(rows, out / "rotation.png")


if __name__ == "__main__":
    main()
