"""Time a training step of the thesis's ConvCNP for images, written in PyTorch, and print it as JSON."""

import json
import sys

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, relu, softplus
from torch_steps import DEVICE, report_steps

WIDTH = 128


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filter = nn.Conv2d(WIDTH, WIDTH, 5, padding="same", groups=WIDTH)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return self.mix(self.filter(relu(maps)) + maps)


class ConvCNP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(1, 1, 9, 9) / 9)
        self.lift = nn.Linear(2, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        hidden = [part for size in (WIDTH, 64, 64, 64) for part in (nn.Linear(size, 64), nn.ReLU())]
        self.readout = nn.Sequential(*hidden, nn.Linear(64, 2))

    def forward(self, images: Tensor, context_mask: Tensor) -> Tensor:
        """The mean log-likelihood of a pixel. The maps are channels-last, which is fastest on a CPU."""
        density, signal = (
            conv2d(channel, self.kernel.abs(), padding="same")
            for channel in (context_mask, context_mask * images)
        )
        maps = self.lift(torch.cat([signal / density.clamp(min=1e-5), density], 1).permute(0, 2, 3, 1))
        mean, raw = self.readout(self.blocks(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)).unbind(-1)
        return torch.distributions.Normal(mean, 0.1 + softplus(raw)).log_prob(images[:, 0]).mean()


def batches(steps: int) -> list[tuple[Tensor, Tensor]]:
    images, noise = torch.rand(2, steps, 16, 1, 28, 28, device=DEVICE)
    return list(zip(images, (noise < 0.25).float(), strict=True))


def main() -> None:
    settings = json.loads(sys.argv[2])
    torch.manual_seed(settings["seed"])
    report_steps(ConvCNP().to(DEVICE, memory_format=torch.channels_last), batches, settings)


if __name__ == "__main__":
    main()
