"""Timing a PyTorch model's training steps."""

import json
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def report_steps(
    model: torch.nn.Module, draw: Callable[[int], Iterable[Any]], settings: dict[str, Any]
) -> None:
    """Print the time of a step of Adam as JSON. `draw` gives so many batches, and is not timed."""
    optimiser, times = torch.optim.Adam(model.parameters(), 3e-4), []
    for _ in range(settings["timings"] + 1):
        batches, start = list(draw(settings["steps"])), time.perf_counter()
        for batch in batches:
            loss = -model(*batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()
        times.append(1000 * (time.perf_counter() - start) / settings["steps"])
    size = sum(parameter.numel() for parameter in model.parameters())
    print(json.dumps({"ms": statistics.median(times[1:]), "parameters": size}))
