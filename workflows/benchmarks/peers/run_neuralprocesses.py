"""Train a model from `neuralprocesses` on noisy Matérn tasks, and print the time as JSON.

Given an `aim`, it trains until the log-likelihood of some given tasks reaches it. Otherwise it times steps.
Drawing tasks and scoring are not timed.
"""

import json
import sys
import time
from functools import partial
from typing import Any

import neuralprocesses.torch as nps
import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

on_grid = partial(nps.construct_convgnp, points_per_unit=64, likelihood="het")
separable = partial(
    on_grid, conv_arch="conv-sep", conv_layers=8, conv_channels=64, conv_receptive_field=2, margin=1
)
NETWORKS = {
    "separable": separable,
    "separable latent": partial(separable, dim_lv=16),
    "unet": partial(on_grid, conv_arch="unet", unet_channels=(64,) * 6, margin=0.1),
    "attention": partial(
        nps.construct_agnp, dim_embedding=128, width=128, num_dec_layers=3, likelihood="het"
    ),
}


def tensors(*arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.tensor(array[:, None], dtype=torch.float32, device=DEVICE) for array in arrays]


def tasks(rng: np.random.Generator) -> list[torch.Tensor]:
    x = rng.uniform(-2, 2, (16, 50 + rng.integers(1, 51)))
    gap = 4 * 5**0.5 * np.abs(x[:, None] - x[..., None])
    root = np.linalg.cholesky((1 + gap + gap**2 / 3) * np.exp(-gap) + 0.05 * np.eye(x.shape[1]))
    y = (root @ rng.normal(size=(*x.shape, 1)))[..., 0]
    return tensors(x[:, 50:], y[:, 50:], x[:, :50], y[:, :50])


@torch.no_grad()
def score(model: Any, context: np.ndarray, targets: np.ndarray) -> float:
    """The rows are a task's number, x and y. Tasks with equally large contexts go together."""
    sizes, task_targets = (
        np.bincount(context[:, 0].astype(int), minlength=len(targets) // 50),
        targets.reshape(-1, 50, 3),
    )
    total = 0.0
    for size in np.unique(sizes):
        numbers = np.flatnonzero(sizes == size)
        task_contexts = context[np.isin(context[:, 0], numbers)].reshape(len(numbers), size, 3)
        batch = tensors(
            *(points[..., column] for points in (task_contexts, task_targets[numbers]) for column in (1, 2))
        )
        total += nps.loglik(model, *batch).sum().item()
    return total / len(targets)


def main() -> None:
    arrays, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    torch.manual_seed(settings["seed"])
    model, rng = NETWORKS[settings["network"]]().to(DEVICE), np.random.default_rng(settings["seed"])
    optimiser = torch.optim.Adam(model.parameters(), 3e-4)
    draws = settings["particles"] if "latent" in settings["network"] else 1

    def train(steps: int) -> float:
        batches, start = [tasks(rng) for _ in range(steps)], time.perf_counter()
        for batch in batches:
            loss = -nps.loglik(model, *batch, num_samples=draws, normalise=True).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        assert np.isfinite(loss.item())
        return time.perf_counter() - start

    if "aim" in settings:
        found = {"seconds": 0.0, "log_likelihood": -np.inf}
        while found["log_likelihood"] < settings["aim"] and found["seconds"] < settings["patience"]:
            found["seconds"] += train(256)
            found["log_likelihood"] = max(found["log_likelihood"], score(model, **arrays))
    else:
        times = [1000 * train(settings["steps"]) / settings["steps"] for _ in range(settings["timings"] + 1)]
        found = {
            "ms": np.median(times[1:]),
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
