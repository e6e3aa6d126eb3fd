"""The generated problems of the suite of reference posteriors.

Most have a plain network with fixed scales and noise, which every method can take as it is. The two whose
names end in `default` have the model that `ppl fit` builds, with its scales and noise inferred.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ppl_models as ppl

Generator = np.random.Generator


class Recipe(NamedTuple):
    rows: Callable[[Generator], pd.DataFrame]
    settings: dict[str, Any]


def plain(
    depth: int, width: int, activation: str, weight_scale: float, noise: float | None
) -> dict[str, Any]:
    """Without `noise`, the target is a class."""
    model = {"depth": depth, "width": width, "activation": activation, "weight_scale": weight_scale}
    model |= {"bias_scale": 1} | ({"noise": noise} if noise else {"likelihood": "categorical"})
    return {"model": model, "data.standardize": False}


def as_table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    inputs = {f"x{index + 1}": column for index, column in enumerate(x.T)}
    return pd.DataFrame(inputs | {"y": y}).round(3)


def curve(rows: int, noise: float, gap: float = 0.0) -> Callable[[Generator], pd.DataFrame]:
    """One input from −2 to 2, but for a `gap` on each side of zero."""

    def make(rng: Generator) -> pd.DataFrame:
        x = rng.uniform(gap, 2, rows) * (-1) ** np.arange(rows)
        return as_table(x[:, None], rng.normal(np.sin(2 * x) + 0.3 * x, noise))

    return make


def ridges(rows: int, inputs: int, noise: float, apart: float = 0.0) -> Callable[[Generator], pd.DataFrame]:
    """A function of two random directions. The rows are normal, or in two tight clusters so far `apart`."""

    def make(rng: Generator) -> pd.DataFrame:
        sides = (-1) ** np.arange(rows)[:, None]
        x = rng.normal(apart / 2 * sides, 0.15 if apart else 1.0, (rows, inputs))
        first, second = rng.normal(0, inputs**-0.5, (2, inputs)) @ x.T
        return as_table(x, rng.normal(np.sin(1.5 * first) + np.abs(second), noise))

    return make


def friedman(rng: Generator) -> pd.DataFrame:
    """Friedman's (1991) function, in which five of the ten inputs matter."""
    x = rng.uniform(size=(80, 10))
    f = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return as_table(x, rng.normal(f, 2.0))


def moons(rng: Generator) -> pd.DataFrame:
    angle, side = rng.uniform(0, np.pi, 60), (-1) ** np.arange(60)
    x = side[:, None] * np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25])
    return as_table(rng.normal(x, 0.2), np.where(side > 0, "a", "b"))


def blobs(rng: Generator) -> pd.DataFrame:
    label = np.arange(45) % 3
    return as_table(rng.normal(rng.normal(size=(3, 5))[label]), np.array(["a", "b", "c"])[label])


_DEFAULT = {"model.likelihood": "gaussian"}  # A named likelihood leaves the target unwarped.

RECIPES = {
    "noisy-curve": Recipe(curve(20, 0.5), plain(1, 16, "tanh", 2, 0.5)),
    "precise-curve": Recipe(curve(30, 0.02), plain(1, 50, "tanh", 2, 0.02)),
    "gap": Recipe(curve(40, 0.1, gap=1), plain(1, 50, "relu", 3, 0.1)),
    "gap-depth-4": Recipe(curve(24, 0.2, gap=1), plain(4, 16, "relu", 1.7, 0.2)),
    "gap-default": Recipe(lambda _: ppl.example("gap")[::3].round(3), _DEFAULT),
    "clusters": Recipe(ridges(40, 2, 0.1, apart=2), plain(1, 50, "relu", 4, 0.1)),
    "clusters-depth-2": Recipe(ridges(40, 5, 0.1, apart=2), plain(2, 24, "relu", 2, 0.1)),
    "ridges-depth-3": Recipe(ridges(40, 3, 0.3), plain(3, 16, "tanh", 1.5, 0.3)),
    "ridges-20-inputs": Recipe(ridges(80, 20, 0.2), plain(1, 24, "silu", 2, 0.2)),
    "friedman-default": Recipe(friedman, _DEFAULT | {"model.width": 32}),
    "moons": Recipe(moons, plain(1, 32, "tanh", 4, None)),
    "three-classes": Recipe(blobs, plain(2, 16, "relu", 2, None)),
}


def rows_of(name: str) -> pd.DataFrame:
    return RECIPES[name].rows(np.random.default_rng(zlib.crc32(name.encode())))
