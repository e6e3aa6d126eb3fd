"""Images as fields: MNIST, CIFAR-10, zero-shot multi-MNIST, or any array or folder of them."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from benchmarks.common import public_file
from PIL import Image, ImageOps
from sklearn.datasets import load_digits

CANVAS = 56

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
_SHIFT = 4


def images(name: str, budget: dict[str, Any], *, for_latent: bool) -> tuple[np.ndarray, np.ndarray]:
    """Training and test images, as bytes or as numbers from 0 to 1."""
    rng = np.random.default_rng(0)
    if f"images.{name}" in budget:
        pictures = _read(Path(budget[f"images.{name}"]), budget.get(f"side.{name}"))
        return tuple(np.split(rng.permutation(pictures), [int(0.9 * len(pictures))]))
    if name == "digits":
        return tuple(np.split(load_digits().images / 16, [1600]))
    if name == "cifar10":
        return tuple(
            np.load(public_file(f"images/cifar10_{part}.npz"))["x"] for part in ("train_10k", "test")
        )
    if name not in ("mnist", "mnist32", "zsmm"):
        raise SystemExit(
            f"Say where the images of {name!r} are, as in --set images.{name}=FOLDER or FILE.npy."
        )
    training, test = (np.load(public_file("images/mnist.npz"))[part] for part in ("x_train", "x_test"))
    if name == "mnist":
        return training, test
    if name == "mnist32":
        return tuple(
            np.array([Image.fromarray(one).resize((32, 32), Image.Resampling.BILINEAR) for one in originals])
            for originals in (training, test)
        )
    pairs = np.array([_two_digits(rng.choice(test, 2), rng) for _ in range(budget["test.images"])])
    if not for_latent:
        return np.pad(training, [(0, 0), *[((CANVAS - 28) // 2,) * 2] * 2]), pairs
    padded, starts = (
        np.pad(training, [(0, 0), *[(_SHIFT,) * 2] * 2]),
        rng.integers(2 * _SHIFT + 1, size=(len(training), 2)),
    )
    return np.array(
        [image[top : top + 28, left : left + 28] for image, (top, left) in zip(padded, starts, strict=True)]
    ), pairs


def as_fields(pixels: np.ndarray) -> xr.Dataset:
    values = pixels.reshape(*pixels.shape[:3], -1).astype("float32")
    values /= 255 if pixels.dtype == "uint8" else 1
    names = {1: ["grey"], 3: ["red", "green", "blue"]}[values.shape[3]]
    return xr.Dataset(
        {name: (("image", "row", "column"), values[..., index]) for index, name in enumerate(names)}
    )


def _two_digits(digits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Anywhere on the canvas, with no ink in common."""
    while True:
        corners = rng.integers(CANVAS - 28 + 1, size=(2, 2))
        first, second = (
            np.pad(digit, np.transpose([at, CANVAS - 28 - at]))
            for digit, at in zip(digits, corners, strict=True)
        )
        if not np.any((first > 0) & (second > 0)):
            return first + second


def _read(path: Path, side: int | None) -> np.ndarray:
    """Images × rows × columns, and perhaps × 3, as bytes or as numbers from 0 to 1."""
    if path.is_dir():
        pixels = _pictures(path, side)
    elif path.suffix in (".npy", ".npz") and path.exists():
        loaded = np.load(path)
        pixels = loaded if isinstance(loaded, np.ndarray) else max(loaded.values(), key=np.size)
    else:
        raise SystemExit(f"{path} is not a folder of pictures, nor an .npy or .npz file.")
    if pixels.ndim not in (3, 4) or pixels.shape[3:] not in ((), (1,), (3,)):
        raise SystemExit(
            f"{path} has shape {pixels.shape}. Give images × rows × columns, and perhaps × 3 colours."
        )
    low, high, is_whole = pixels.min(), pixels.max(), pixels.dtype.kind in "iub"
    if not 0 <= low <= high <= (2**16 - 1 if is_whole else 1):
        raise SystemExit(f"{path} has values from {low:g} to {high:g}. Give bytes, or numbers from 0 to 1.")
    if is_whole and 1 < high < 256:
        return pixels.astype("uint8")
    return pixels.astype("float32") / (2**16 - 1 if high > 1 else 1)


def _pictures(folder: Path, side: int | None) -> np.ndarray:
    """Fitted to the first's size, or `side`; in colour if any is."""
    files = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in _PICTURES)
    if not files:
        raise SystemExit(f"{folder} holds no picture that ends in {', '.join(_PICTURES)}.")
    size, pictures = (side, side) if side else None, []
    for file in files:
        with Image.open(file) as image:
            size = size or image.size
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            upright = Image.fromarray((np.asarray(upright) >> 8).astype("uint8"))
        pictures.append(np.asarray(ImageOps.fit(upright.convert("RGB"), size)))
    pixels = np.array(pictures)
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels
