"""BoTorch's `SingleTaskGP` with its defaults, choosing from a pool by log expected improvement."""

import json
import sys

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood


def replayed(x: torch.Tensor, y: torch.Tensor, known: list[int], count: int) -> list[int]:
    while len(known) < count:
        model = SingleTaskGP(x[known], y[known, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        with torch.no_grad():
            scores = LogExpectedImprovement(model, best_f=y[known].max())(x[:, None])
        scores[known] = -torch.inf
        known.append(int(scores.argmax()))
    return known


def main() -> None:
    arrays, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    torch.manual_seed(0)
    in_unit_cube = (arrays["x"] - arrays["x"].min(axis=0)) / np.ptp(arrays["x"], axis=0)
    x, y = torch.tensor(in_unit_cube), torch.tensor(arrays["y"], dtype=torch.float64)
    print(json.dumps({"orders": [replayed(x, y, start, settings["count"]) for start in settings["starts"]]}))


if __name__ == "__main__":
    main()
