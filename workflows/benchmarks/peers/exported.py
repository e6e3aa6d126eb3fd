"""An exported problem in PyTorch, built from `train.csv`, `probes.csv` and `model.json` alone.

It covers one target with Gaussian noise, which may be warped and whose noise may depend on the inputs.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "silu": nn.functional.silu}


def warp(u: Tensor, about: dict[str, Any] | None) -> Tensor:
    if about is None:
        return u

    def bend(v: Tensor | float) -> Tensor:
        return torch.asinh(torch.as_tensor((v - about["middle"]) / about["width"]))

    start, end = (far if about[key] is None else about[key] for key, far in (("start", -1e9), ("end", 1e9)))
    inside = u.clamp(start, end).requires_grad_()
    curve, softness = bend(inside), about["softness"]
    for bound, side in (("low", 1), ("high", -1)):
        if about[bound] is not None:
            gap = side * (bend(inside) - bend(about[bound])) / softness
            curve = curve + side * softness * torch.log(-torch.expm1(-gap))
    curve = (curve - about["shift"]) / about["divisor"]
    (slope,) = torch.autograd.grad(curve.sum(), inside)
    return (curve + slope * (u - inside)).detach()


def encode(table: pd.DataFrame, entry: dict[str, Any]) -> Tensor:
    cells = table[entry["column"]]
    if entry["kind"] != "number":
        is_so = cells.isna() if entry["kind"] == "empty" else cells.astype(str) == entry["label"]
        return torch.tensor(is_so.to_numpy(float))
    values = torch.tensor(cells.fillna(entry.get("fill", 0.0)).to_numpy(float))
    return warp((values - entry["centre"]) / entry["scale"], entry["warp"])


class Exported:
    def __init__(self, folder: Path) -> None:
        self.model = model = json.loads((folder / "model.json").read_text(encoding="utf-8"))
        assert (model["likelihood"]["name"], model["network"]["z"]["name"]) == ("gaussian", "gaussian")
        train, probes = (pd.read_csv(folder / f"{name}.csv") for name in ("train", "probes"))
        self.x, self.probes = (
            torch.stack([encode(table, entry) for entry in model["features"]["entries"]], dim=1)
            for table in (train, probes)
        )
        (self.target,), self.layers = model["targets"], model["network"]["layers"]
        self.y = encode(train, self.target)
        self.scales = {name: one for name, one in model["scales"].items() if name != "about"}
        self.medians = {
            name: torch.tensor(one.get("value") or one["posterior_median"])
            for name, one in self.scales.items()
        }
        self._check()

    def prior_sds(self, scales: dict[str, Tensor]) -> list[Tensor]:
        """Of each layer's weights, and then of its biases."""
        sds = []
        for index, layer in enumerate(self.layers):
            sd = scales["weight_scale"][layer["scale_index"]] / torch.tensor(layer["fan_in"]).sqrt()
            sds += [sd.expand(layer["outputs"], -1), scales["bias_scale"][index].expand(layer["outputs"])]
        return sds

    def outputs(self, weights: list[Tensor], x: Tensor) -> Tensor:
        network, units = self.model["network"], x
        for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            units = ACTIVATIONS[network["activation"]["name"]](units @ weight.T + bias)
        return (torch.cat([units, x], dim=-1) if network["skip"] else units) @ weights[-2].T + weights[-1]

    def sigma(self, scales: dict[str, Tensor], x: Tensor) -> Tensor:
        about, sigma = self.model["likelihood"], scales["noise"].expand(len(x))
        for term, ratio in zip(about.get("noise_terms", ()), scales.get("noise_ratios", ()), strict=True):
            power = term["height"] * torch.tanh(term["slope"] * (x[:, term["feature"]] - term["place"]))
            sigma = about["noise_floor"] + (sigma - about["noise_floor"]) * ratio ** (power - term["level"])
        return sigma

    def save_answer(self, f: Tensor, sigma: Tensor, seconds: float, path: Path) -> None:
        """From draws × probes of the network's output. The function is the mean of the unwarped target."""
        about, (nodes, masses) = self.target["warp"], np.polynomial.hermite_e.hermegauss(20)
        values = (f[..., None] + sigma[..., None] * torch.tensor(nodes)).numpy()
        if about:
            u = torch.sinh(torch.linspace(-14, 14, 200_001)) * 1e-3
            values = np.interp(values, warp(u, about), u).clip(about["low"], about["high"])
        mean = values @ masses / masses.sum() * self.target["scale"] + self.target["centre"]
        pd.DataFrame(mean.T).add_prefix("draw_").copy().assign(seconds=seconds).to_csv(path, index=False)

    def _check(self) -> None:
        weights = []
        for sd in self.prior_sds(self.medians):
            place = 1.0 + torch.arange(len(sd))
            weights.append(
                sd
                * (torch.cos(place[:, None] + 2 * torch.arange(sd.shape[1])) if sd.ndim == 2 else place.sin())
            )
        f = self.outputs(weights, self.x)[:, 0]
        found = torch.distributions.Normal(f, self.sigma(self.medians, self.x)).log_prob(self.y).sum()
        np.testing.assert_allclose(found, self.model["check"]["log_likelihood"], rtol=1e-5)
