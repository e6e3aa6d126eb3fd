"""Fit an exported problem by Pyro's NUTS or by `laplace-torch`, and write the answer as a table of draws.

Its arguments are the method, the problem's folder, the answer's file and the number of draws.
"""

import sys
import time
from pathlib import Path

import pyro
import pyro.distributions as dist
import torch
from exported import Exported
from laplace import Laplace
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, WARMUP = 10_000, 400


def nuts(problem: Exported, draws: int) -> tuple[Tensor, Tensor]:
    """The whole posterior, with the scales and the noise."""
    shapes = [sd.shape for sd in problem.prior_sds(problem.medians)]
    priors = {"z": dist.Normal(torch.zeros(sum(shape.numel() for shape in shapes)), 1.0)}
    for name, about in problem.scales.items():
        if about.get("prior") == "half-normal":
            priors[name] = dist.HalfNormal(torch.tensor(about["sd"]))
        elif "prior" in about:
            priors[name] = dist.LogNormal(
                torch.full_like(problem.medians[name], about["median"]).log(), about["sd"]
            )

    def mean_and_sigma(sites: dict[str, Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        scales = {
            name: sites[name] + about.get("floor", 0.0) if name in sites else problem.medians[name]
            for name, about in problem.scales.items()
        }
        parts = zip(
            sites["z"].split([shape.numel() for shape in shapes]), problem.prior_sds(scales), strict=True
        )
        weights = [z.reshape(sd.shape) * sd for z, sd in parts]
        return problem.outputs(weights, x)[:, 0], problem.sigma(scales, x)

    def model() -> None:
        sites = {name: pyro.sample(name, prior.to_event(1)) for name, prior in priors.items()}
        pyro.sample("y", dist.Normal(*mean_and_sigma(sites, problem.x)).to_event(1), obs=problem.y)

    pyro.enable_validation(False)
    kernel = pyro.infer.NUTS(model, jit_compile=True, ignore_jit_warnings=True, max_tree_depth=8)
    (sampler := pyro.infer.MCMC(kernel, draws, WARMUP, disable_progbar=True)).run()
    found = sampler.get_samples()
    each = [
        mean_and_sigma({name: found[name][index] for name in found}, problem.probes) for index in range(draws)
    ]
    return tuple(map(torch.stack, zip(*each, strict=True)))


class Network(nn.Module):
    def __init__(self, problem: Exported) -> None:
        super().__init__()
        self.problem = problem
        self.layers = nn.ModuleList(nn.Linear(layer["inputs"], layer["outputs"]) for layer in problem.layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.problem.outputs(list(self.parameters()), x)


def laplace(problem: Exported, draws: int) -> tuple[Tensor, Tensor]:
    """Linearised, with full curvature over all the weights, and the scales and noise at their medians."""
    assert "noise_ratios" not in problem.scales
    network, noise = Network(problem), problem.medians["noise"].item()
    precision = torch.cat([sd.reshape(-1) ** -2 for sd in problem.prior_sds(problem.medians)])
    # From PyTorch's own small starting weights, training stops at a mode that is nearly a straight line.
    nn.utils.vector_to_parameters(torch.randn(len(precision)) / precision.sqrt(), network.parameters())
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        optimiser.zero_grad()
        misfit = ((network(problem.x)[:, 0] - problem.y) / noise).square().sum()
        (misfit + precision @ nn.utils.parameters_to_vector(network.parameters()).square()).backward()
        optimiser.step(), schedule.step()
    posterior = Laplace(network, "regression", "all", "full", sigma_noise=noise, prior_precision=precision)
    posterior.fit(DataLoader(TensorDataset(problem.x, problem.y[:, None]), batch_size=256))
    mean, covariance = posterior(problem.probes, joint=True)
    values, vectors = torch.linalg.eigh(covariance)
    f = mean.reshape(-1) + (torch.randn(draws, len(values)) * values.clamp(min=0).sqrt()) @ vectors.T
    return f.detach(), torch.full_like(f, noise)


def main() -> None:
    method, folder, answer, draws = sys.argv[1:]
    pyro.set_rng_seed(0)
    problem, start = Exported(Path(folder)), time.perf_counter()
    f, sigma = {"pyro-nuts": nuts, "laplace-torch": laplace}[method](problem, int(draws))
    problem.save_answer(f, sigma, time.perf_counter() - start, Path(answer))


if __name__ == "__main__":
    main()
