"""`laplace` beside laplax, on the same weights: the largest relative difference in the sd of the function.

It needs `--set laplax_python=PATH`, an interpreter that has laplax.
"""

import json
import subprocess
import warnings
from pathlib import Path

import numpy as np
from common import EVERY_ROW, command_line, table, write

import ppl_models as ppl
from ppl_models.inference.density import Density


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("laplax_python",))
    if "laplax_python" not in budget:
        raise SystemExit(__doc__)
    warnings.simplefilter("ignore")
    rows = []
    for name in budget["tables"]:
        for structure in ("full", "diagonal"):
            frame = table(name)
            settings = EVERY_ROW | {"model.bias_scale": 1, "inference.laplace.curvature": structure}
            model = {"depth": budget["depth"], "width": budget["width"]}
            run = ppl.fit(frame, frame.columns[-1], inference="laplace", model=model, settings=settings)
            posterior, (x, y) = run.predictor, run.preprocessor.training
            arrays = Density(posterior.model, len(y)).split(posterior.gaussian.mean)
            for layer, sds in enumerate(posterior.model.prior_sds({})):
                arrays |= {f"sd_weight_{layer}": sds[0], f"sd_bias_{layer}": sds[1]}
            np.savez(
                out / "weights.npz",
                x=x,
                y=y,
                probes=run.diagnostics.probes.x,
                noise=posterior.model.noise,
                **arrays,
            )
            command = [
                budget["laplax_python"],
                Path(__file__).parent / "peers/run_laplax.py",
                out / "weights.npz",
            ]
            theirs = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])[structure]
            (out / "weights.npz").unlink()
            difference = np.abs(
                posterior.marginals_at(run.diagnostics.probes.x).sd_function / theirs - 1
            ).max()
            row = {"table": name, "curvature": structure, "weights": posterior.model.weight_count}
            rows.append(row | {"probes": len(theirs), "largest_relative_difference": difference})
            write(rows, out / "laplace.csv", budget)


if __name__ == "__main__":
    main()
