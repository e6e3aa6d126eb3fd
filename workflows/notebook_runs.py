"""The runs that the notebooks in `analysis/` open. They are fitted to generated data, so need no download.

`clusters` holds each backend's posterior on Foong's two clusters. `matern` holds a latent neural process, its
latent on one task by two backends, and two networks that are fitted to that task alone.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from benchmarks.common import as_dataset, command_line, fitted_once
from support.network_sweeps import THESIS

import ppl_models as ppl
from ppl_models.settings import section

PROCESS = ppl.Process("matern", noise_variance=0.01)
CONTEXT = 20  # points


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)  # The notebooks look into that.
    clusters, matern, settings = out / "clusters", out / "matern", section(budget, "settings")
    for folder in (clusters, matern):
        folder.mkdir(exist_ok=True)

    model = THESIS | {"model.weight_scale": 4, "model.noise": 0.1}
    for name in budget["backends"]:
        given = {"inference": name, "settings": model | settings}
        fitted_once(clusters / f"{name}.nc", ppl.example("two-clusters"), "y", **given)

    context, _ = replace(PROCESS, context=(CONTEXT, CONTEXT)).tables(1, seed=1)
    line = pd.DataFrame({"task": 0, "x": np.linspace(-1.95, 1.95, 60)})
    as_dataset(PROCESS.exact(line, context)).to_netcdf(matern / "true_process.nc")
    for name in budget["networks"]:
        given = {"inference": name, "model": {"likelihood": "gaussian"}, "settings": settings}
        fitted_once(
            matern / f"network_{name}.nc",
            context.rename(columns={"x": "place"}),
            "y",
            inputs="place",
            **given,
        )
    given = {"model": budget["process"], "settings": {"train.steps": budget["steps"]}}
    process = fitted_once(matern / "process.nc", PROCESS, **given).using(section(budget, "latents"))
    for name in budget["latent_backends"]:
        if not (path := matern / f"latent_{name}.nc").exists():
            process.infer(context, inference=name, at=line).save(path)


if __name__ == "__main__":
    main()
