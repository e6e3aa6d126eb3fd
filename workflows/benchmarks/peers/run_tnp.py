"""Time a training step of the network `tnp`, written in PyTorch, and print it as JSON."""

import json
import sys

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, softplus
from torch_steps import DEVICE, report_steps

HEADS, POINTS = 4, 50


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(0.1), nn.Linear(hidden, outputs))


def by_head(values: Tensor) -> Tensor:
    return values.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class Block(nn.Module):
    """The bias by distance is appended to the queries and the keys, so that attention can be fused."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_and_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge, self.refine = nn.Linear(width + 2 * HEADS, width), perceptron(width, 2 * width, width)
        self.log_width, self.shift = (nn.Parameter(torch.zeros(HEADS, 1, 1)) for _ in range(2))

    def remember(self, tokens: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = map(by_head, self.key_and_value(self.first_norm(tokens)).chunk(2, -1))
        place = x[:, None] / self.log_width.exp()
        keys = torch.cat([keys / keys.shape[-1] ** 0.5, place, -(place**2) / 2], -1)
        return keys, torch.cat([values, place, torch.ones_like(place)], -1)

    def forward(self, tokens: Tensor, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        place = x[:, None] / self.log_width.exp() + self.shift
        queries = torch.cat([by_head(self.query(self.first_norm(tokens))), place, torch.ones_like(place)], -1)
        attended = scaled_dot_product_attention(queries, keys, values, scale=1.0)
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.refine(self.second_norm(tokens))


class Process(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.of_context, self.of_target = perceptron(2, width, width), nn.Linear(1, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.decoder = nn.Sequential(nn.LayerNorm(width), perceptron(width, width, 2))

    def forward(self, x: Tensor, y: Tensor, x_target: Tensor, y_target: Tensor) -> Tensor:
        """The mean log-likelihood of a target."""
        context = self.of_context(torch.cat([y, torch.ones_like(y)], -1))
        targets = self.of_target(torch.ones_like(x_target))
        for block in self.blocks:
            remembered = block.remember(context, x)
            targets = block(targets, x_target, *remembered)
            if block is not self.blocks[-1]:
                context = block(context, x, *remembered)
        mean, raw = self.decoder(targets).chunk(2, -1)
        return torch.distributions.Normal(mean, 0.01 + softplus(raw)).log_prob(y_target).mean()


def main() -> None:
    settings = json.loads(sys.argv[2])
    torch.manual_seed(settings["seed"])
    model = Process(settings["width"], settings["depth"]).to(DEVICE)
    report_steps(model, lambda steps: torch.randn(steps, 4, 16, POINTS, 1, device=DEVICE), settings)


if __name__ == "__main__":
    main()
