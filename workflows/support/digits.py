"""Handwritten digits for the experiments of the slides, shrunk, and shifted away from the training images."""

from typing import Any

import numpy as np
from benchmarks.common import public_file
from scipy.ndimage import rotate
from sklearn.datasets import load_digits


def digits(budget: dict[str, Any]) -> dict[str, Any]:
    """The training rows, and as `test` each shifted copy of the test images, with their labels.

    If the budget has `validation_rows`, so many further training images are the `validation`.
    """
    rows, more = budget["rows"], budget.get("validation_rows", 0)
    if budget["data"] == "example":
        found = load_digits()
        x, y = found.images.repeat(2, axis=1).repeat(2, axis=2) / 16, found.target
    else:
        found, counts = (
            np.load(public_file(budget["data"])),
            {"train": rows + more, "test": budget["test_rows"]},
        )
        x, y = (
            np.concatenate([found[f"{name}_{part}"][:count] for part, count in counts.items()])
            for name in "xy"
        )
        x = x / 255

    def shrunk(images: np.ndarray) -> np.ndarray:
        side, block = images.shape[1] // budget["block"], budget["block"]
        return images.reshape(-1, side, block, side, block).mean(axis=(2, 4)).astype("float32")

    test_rows, rng = slice(-budget["test_rows"], None), np.random.default_rng(0)
    test = {
        f"rotation {angle}": shrunk(rotate(x[test_rows], angle, (1, 2), False, order=1))
        for angle in budget["rotations"]
    }
    test |= {
        f"noise {sd}": rng.normal(shrunk(x[test_rows]), sd).astype("float32")
        for sd in budget.get("noises", ())
    }
    data = {"rows": shrunk(x[:rows]), "target": y[:rows], "test": (test, y[test_rows])}
    return data | ({"validation": (shrunk(x[rows : rows + more]), y[rows : rows + more])} if more else {})
