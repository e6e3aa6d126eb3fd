"""Image completion: Tables 5.2 and 5.4 of Foong (2022), with pictures as in Figures 5.4, 5.6, 5.12 and F.3.

A row is `IMAGES/MODEL[-OBJECTIVE][@PRESET]`. Conditional models go in Table 5.2, and latent ones in 5.4.
For images of your own, give `--set images.NAME=PATH`, a folder or an array, and perhaps `side.NAME=32`.
"""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import xarray as xr
from benchmarks.common import (
    as_dataset,
    cached_rows,
    command_line,
    digest,
    fitted_once,
    gathered_rows,
    save_summary,
)
from support.image_sets import as_fields, images

import ppl_models as ppl
from ppl_models.files import replacing
from ppl_models.plots.style import house_style
from ppl_models.settings import section

SETS = ("mnist32", "zsmm", "cifar10", "svhn", "celeba32", "celeba64")
PUBLISHED = {
    "acnp": (1.08, -0.83, None, 3.94, 3.18, None),
    "convcnp": (1.21, 1.18, None, 3.89, 3.22, 3.66),
    "convcnp@thesis-xl": (1.27, 0.86, None, 3.97, 3.39, 3.73),
    "convlnp-ml": (2.11, 4.58, None, 9.89, 6.92, None),
    "convlnp-npvi": (0.99, 0.14, None, 0.17, -0.27, None),
    "anp-ml": (1.66, -10.8, None, 9.18, 5.98, None),
    "anp-npvi": (1.64, -6.45, None, 8.91, 6.04, None),
}
LEGEND = """# Image completion

Written by `workflows/image_completion.py`. Figures are log-likelihoods for each pixel, summed over colours,
± one standard error over images, with the thesis's in brackets. As there, all pixels are scored, those in the
context too. A model without `@` has this library's architecture. `rows.csv` has budgets and hardware.

The authors' code (`YannDubs/Neural-Process-Family`) enlarges MNIST to 32 × 32 by bilinear interpolation,
which makes it smoother. So their figures stand beside `mnist32`, and `mnist` is the original 28 × 28.

In Table 5.2 the sd is at least 0.1, so the ceiling is 1.384 for grey and 4.151 for colour. Table 5.4 holds
lower bounds on the joint figure; the thesis's for `zsmm` seem to be about three times
the figure for a pixel.
"""


def recipe(row: str, budget: dict[str, Any]) -> dict[str, Any]:
    name, _, label = row.partition("/")
    (model, _, objective), preset = label.partition("@")[0].partition("-"), label.partition("@")[2]
    settings: dict[str, Any] = {"model.name": model, "data.standardize": False, "train.validation_share": 0.1}
    settings |= {"model.preset": preset} if preset else {"model.climatology": False}
    if objective:
        settings |= {
            "train.objective": objective,
            "train.context_share": [0, 0.5],
            "model.noise_floor": 0.001,
        }
        settings["model.homoskedastic"] = name in ("mnist", "mnist32", "zsmm", "digits")
        settings |= (
            {"model.circular" if name == "zsmm" else "model.global_latent": True}
            if model == "convlnp"
            else {}
        )
    else:
        settings |= {"train.context_share": [0.01, 0.5], "model.noise_floor": 0.1}
    if preset or not model.startswith("conv"):
        settings["train.window"] = 64
    if preset:
        settings |= {"train.optimiser": "adam", "train.schedule": "constant", "train.learning_rate": 5e-4}
    for scope in ("all", model, label, row):
        settings |= section(budget, f"settings.{scope}")
    return settings


def measure(row: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    (name, label), settings, rng = row.split("/"), recipe(row, budget), np.random.default_rng(1)
    is_latent = "train.objective" in settings
    training, test = images(name, budget, for_latent=is_latent)
    test = as_fields(test[: budget["test.images" if label.startswith("conv") else "test.attended"]])
    path = out / "runs" / f"{name}_{label}-{digest(settings)}.nc"
    run = fitted_once(path, as_fields(training), list(test.data_vars), settings=settings)
    shape, scoring = tuple(test.sizes.values()), {"score.seen_cells": True}
    is_context = rng.random(shape) < rng.uniform(*settings["train.context_share"], (shape[0], 1, 1))
    scoring |= {"score.components": 2} if is_latent else {"score.autoregressive": False}
    score = run.using(scoring).score(test, context=test.where(xr.DataArray(is_context, dims=test.dims)))
    by_image = score.by_frame.assign(share=is_context.mean(axis=(1, 2)), images=name, model=label)
    with replacing(out / "by_image" / f"{name}-{label}.nc") as temporary:
        as_dataset(by_image[["images", "model", "share", "joint_log_likelihood"]]).to_netcdf(temporary)
    draw(run, test.isel(image=slice(6)), row, out / f"{name}-{label}.png")
    about = {"images": name, "model": label, "table": "5.4" if is_latent else "5.2", "tasks": score.tasks}
    about |= {"log_likelihood": score.joint_log_likelihood, "se": score.joint_log_likelihood_se}
    counts = {key: run.check().facts[key] for key in ("steps", "parameters")}
    return [
        about | counts | {"training_seconds": run.record.seconds, "converged": float(run.check().converged)}
    ]


def draw(run: ppl.Run, truth: xr.Dataset, title: str, path: Path) -> None:
    shape = tuple(truth.sizes.values())
    is_context = np.random.default_rng(0).random(shape) < np.reshape([0.01, 0.03, 0.1, 0.3, 0, 0], (6, 1, 1))
    is_context[4, : shape[1] // 2], is_context[5, :, : shape[2] // 2] = True, True
    context = truth.where(xr.DataArray(is_context, dims=truth.dims))
    count = 0 if "cnp" in title else 2  # Under a floor of 0.1, feeding draws back would feed it noise.
    predicted = run.predict(context, context=context, draws=count, smooth=bool(count))
    prefixes = [f"{name}_" for name in truth.data_vars] if len(truth.data_vars) > 1 else [""]

    def stacked(name: str) -> np.ndarray:
        return np.stack([predicted[each + name] for each in prefixes], -1)

    pixels = truth.to_dataarray().transpose(..., "variable").to_numpy()
    panels = {"truth": pixels, "context": np.where(is_context[..., None], pixels, [0.2, 0.35, 0.7])}
    panels |= {"mean": stacked("mean"), "2 × sd": 2 * stacked("sd")}
    panels |= {f"draw {index + 1}": stacked("draws")[index] for index in range(count)}
    with house_style():
        figure, grid = plt.subplots(len(panels), 6, figsize=(6.2, len(panels) + 0.4), layout="constrained")
        for axes, (name, values) in zip(grid, panels.items(), strict=True):
            for ax, picture in zip(axes, values, strict=True):
                ax.imshow(np.broadcast_to(picture, (*shape[1:], 3)).clip(0, 1), interpolation="nearest")
                ax.set(xticks=[], yticks=[], frame_on=False)
            axes[0].set_ylabel(name)
        figure.suptitle(f"{title}; blue pixels are hidden")
        figure.savefig(path, dpi=70)


def draw_spread(out: Path) -> None:
    """Each image's score against the share of it that was seen, for the rows that the folder holds."""
    parts = [xr.load_dataset(path).to_dataframe() for path in sorted(out.glob("by_image/*.nc"))]
    with house_style():
        grid = sns.relplot(
            pd.concat(parts, ignore_index=True),
            x="share",
            y="joint_log_likelihood",
            hue="model",
            col="images",
            palette="colorblind",
            height=3.6,
            aspect=1.3,
            s=12,
            facet_kws={"sharey": False},
        )
        grid.set_axis_labels("share of the pixels in the context", "log-likelihood of a pixel")
        grid.set_titles("{col_name}").savefig(out / "figure-F.3.png", dpi=90)


def write_tables(rows: pd.DataFrame, out: Path) -> None:
    save_summary(rows, out / "rows.csv")
    names, lines = list(dict.fromkeys([*SETS, *rows.images])), [LEGEND]
    ours = {(row.model, row.images): f"{row.log_likelihood:.3f} ± {row.se:.3f}" for row in rows.itertuples()}
    for table in ("5.2", "5.4"):
        lines += [f"| Table {table} | {' | '.join(names)} |", "|---" * (len(names) + 1) + "|"]
        for model in sorted({*PUBLISHED, *rows.model}):
            if ("lnp-" in model or "anp-" in model) == (table == "5.4"):
                theirs = dict(zip(SETS, PUBLISHED.get(model.removesuffix("@thesis"), ()), strict=False))
                cells = [
                    ours.get((model, name), "not run") + (f" ({theirs[name]})" if theirs.get(name) else "")
                    for name in names
                ]
                lines.append(f"| {model} | {' | '.join(cells).replace('-', '−')} |")
        lines.append("")
    (out / "tables.md").write_text("\n".join(lines), encoding="utf-8")


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.", "images.", "side."))
    for row in budget["rows"]:
        if row.count("/") != 1:
            raise SystemExit(f"Cannot read the row {row!r}. Write it as mnist/convcnp or zsmm/convlnp-ml.")
        identity = digest(
            [recipe(row, budget), *(section(budget, prefix) for prefix in ("test", "images", "side"))]
        )
        path = out / "jobs" / f"image_{row.replace('/', '_')}-{identity}.nc"
        rows = cached_rows(
            path, measure, (row, budget, out), supersedes=True, row=row, budget=budget["budget"]
        )
        print(rows.drop(columns=["machine"]).to_string(index=False), flush=True)
        write_tables(gathered_rows(out / "jobs", "image_", out / "rows.csv"), out)
    draw_spread(out)


if __name__ == "__main__":
    main()
