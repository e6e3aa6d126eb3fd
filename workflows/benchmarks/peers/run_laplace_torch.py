"""Train a network, fit `laplace-torch` to it, tune and predict; print the time and the score as JSON.

The recipe is the one that its authors give for regression: 1,000 epochs of Adam, and then 1,000 steps on the
marginal likelihood for the prior's precision and the noise.
"""

import json
import sys
import time

import numpy as np
import torch
from laplace import Laplace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 1000


def main() -> None:
    arrays, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    torch.manual_seed(settings["seed"])
    x, x_test = (
        torch.tensor((arrays[key] - arrays["x"].mean(0)) / arrays["x"].std(0)).float()
        for key in ("x", "x_test")
    )
    y, y_test = (
        torch.tensor((arrays[key] - arrays["y"].mean()) / arrays["y"].std()).float()[:, None]
        for key in ("y", "y_test")
    )
    network = nn.Sequential(nn.Linear(x.shape[1], 100), nn.SiLU(), nn.Linear(100, 1))
    optimiser, start = torch.optim.Adam(network.parameters(), 1e-2), time.perf_counter()
    for _ in range(STEPS):
        optimiser.zero_grad()
        nn.functional.mse_loss(network(x), y).backward()
        optimiser.step()

    structure = {"full": "full", "kronecker": "kron"}[settings["structure"]]
    posterior = Laplace(network, "regression", subset_of_weights="all", hessian_structure=structure)
    posterior.fit(DataLoader(TensorDataset(x, y), batch_size=256))
    logs = [torch.ones(1, requires_grad=True) for _ in ("precision", "noise")]
    optimiser = torch.optim.Adam(logs, 1e-1)
    for _ in range(STEPS):
        optimiser.zero_grad()
        (-posterior.log_marginal_likelihood(*(log_value.exp() for log_value in logs))).backward()
        optimiser.step()

    mean, variance = posterior(x_test)
    predictive = torch.distributions.Normal(mean, (variance[:, 0] + posterior.sigma_noise**2).sqrt())
    scores = predictive.log_prob(y_test).detach().double().numpy() - np.log(arrays["y"].std())
    print(json.dumps({"log_likelihood": scores.mean(), "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
