"""The Laplace approximation, with Gauss–Newton curvature (MacKay 1992; Daxberger et al. 2021)."""

from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.compilation import jit
from ppl_models.errors import listing
from ppl_models.inference.backend import Backend, Data, KeptDraws, beyond_memory, numpy_generator
from ppl_models.inference.batches import Batch, filled_up
from ppl_models.inference.density import Density
from ppl_models.inference.gaussian.averaging import averaged
from ppl_models.inference.gaussian.curvature import Structure, default_structure, gauss_newton
from ppl_models.inference.gaussian.iterates import IterateSettings, sgd_iterates
from ppl_models.inference.gaussian.scale_estimate import search_scales
from ppl_models.inference.gaussian.scale_posterior import FEW_ROWS
from ppl_models.inference.point.modes import ModeSettings, find_modes
from ppl_models.models.capabilities import (
    HasLayers,
    HasPriorScales,
    has_gaussian_last_layer,
    has_gaussian_prior,
)
from ppl_models.models.flat import FlatModel, chunks
from ppl_models.models.model import Model
from ppl_models.predictors.linearised import Linearised
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count


class LaplaceSettings(ModeSettings, KeptDraws):
    curvature: Structure | None = Field(
        None,
        description="full, kronecker or diagonal. Unset, full for up to 3,000 weights, and above that "
        "kronecker where it applies",
    )
    weights: Literal["all", "last-layer", "subnetwork"] = Field(
        "all", description="which weights vary: all, last-layer or subnetwork; the rest stay at the mode"
    )
    subnetwork_size: Count = Field(200, description="the weights in a subnetwork: those of largest variance")
    subnetwork_variances: Literal["diagonal", "swag"] = Field(
        "diagonal",
        description="where those come from: diagonal curvature, which in a large network favours weights "
        "that have no effect, or swag, the iterates of SGD",
    )
    predictive: Literal["linearised", "sampled"] = Field(
        "linearised",
        description="linearised, or sampled: draws put through the network itself, often far too wide",
    )


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: LaplaceSettings) -> WeightDraws:
    asked, notes, averages = model, [], _averages_over_scales(model, len(data.y), settings)
    if isinstance(model, HasPriorScales) and model.inferred:
        notes.append(
            f"With so few rows, laplace averaged over {model.inferred_in_words}, and drew the output layer "
            "exactly."
            if averages
            else f"laplace set {model.inferred_in_words} by the marginal likelihood, as point estimates."
        )
        model, start = search_scales(model, data, key, is_kronecker=settings.curvature == "kronecker")
    else:
        start = Density(model, len(data.y)).start(data, key)
    density = Density(model, len(data.y))
    descent = find_modes(density, start[None], data, key, settings, "Laplace", is_near=model != asked)
    mode = np.asarray(descent.parameters[0], float)

    index = _varying_entries(density, mode, data, key, settings)
    if settings.weights == "last-layer" and not isinstance(model, HasLayers):
        varying = [name for name, part in density.slices.items() if part.start in index]
        notes.append(f"The module's last arrays, {listing(varying)}, were taken to be its last layer.")
    structure = _structure(model, settings)
    gaussian = gauss_newton(density, mode, data.x, structure, index)
    info: dict[str, Any] = {"curvature": structure, "varying_weights": len(index)}
    if len(index) == density.size and model.temperature == 1:
        info["log_evidence"] = _log_joint(model, mode, data) + gaussian.log_volume

    rng = numpy_generator(key)
    draws = gaussian.sample(rng, settings.draws)[None].astype(np.float32)
    common: dict[str, Any] = {"model": model, "sites": density.as_draws(draws), "notes": tuple(notes)}
    common |= descent.outcome(**info)
    if averages and isinstance(asked, HasLayers):
        common |= {"model": asked, "sites": averaged(asked, common["sites"], data, rng)}
        return WeightDraws(**common)
    if settings.predictive == "sampled":
        return WeightDraws(**common)
    return Linearised(
        gaussian=gaussian, vectors=None if isinstance(model, HasPriorScales) else draws[0], **common
    )


def refusal(model: Model, rows: int, settings: LaplaceSettings) -> str | None:
    if settings.weights == "last-layer":
        if not isinstance(model, HasPriorScales):
            return "A NumPyro function has no last layer that laplace could find. Use weights=subnetwork."
        if [*model.weight_shapes().values()][-1][:1] != (model.output_count,):
            return "The module's last array is not its output layer's. Declare that layer last in the module."
    structure, count = _structure(model, settings), _varying_count(model, settings)
    if structure == "kronecker" and (not isinstance(model, HasLayers) or settings.weights == "subnetwork"):
        return "Kronecker factors need whole layers of a built-in model. Use curvature=full or diagonal."
    sides = [side for shape in model.layer_shapes for side in shape] if isinstance(model, HasLayers) else []
    cells = {"full": count**2, "kronecker": sum(side**2 for side in sides), "diagonal": count}[structure]
    return beyond_memory(
        40 * cells,
        f"The {structure} curvature of {count:,} weights",
        "Set this backend's curvature to kronecker or diagonal, or its weights to last-layer or subnetwork.",
    )


def _averages_over_scales(model: Model, rows: int, settings: LaplaceSettings) -> bool:
    is_whole = (settings.curvature or "full", settings.weights, settings.predictive) == (
        "full",
        "all",
        "linearised",
    )
    return is_whole and rows <= FEW_ROWS and has_gaussian_last_layer(model) and bool(model.inferred)


def _varying_count(model: Model, settings: LaplaceSettings) -> int:
    """How many weights vary."""
    if settings.weights == "last-layer":
        shapes = list(model.weight_shapes().items())
        ends_in_bias = shapes[-1][0].endswith("bias") or isinstance(model, HasLayers)
        return sum(int(np.prod(shape)) for _, shape in shapes[-2 if ends_in_bias else -1 :])
    limit = settings.subnetwork_size if settings.weights == "subnetwork" else model.weight_count
    return min(limit, model.weight_count)


def _structure(model: Model, settings: LaplaceSettings) -> Structure:
    unset = (
        "full"
        if settings.weights == "subnetwork"
        else default_structure(model, _varying_count(model, settings))
    )
    return settings.curvature or unset


def _varying_entries(
    density: Density, mode: np.ndarray, data: Data, key: PRNGKeyArray, settings: LaplaceSettings
) -> np.ndarray:
    index = np.arange(density.size)
    if settings.weights == "subnetwork":
        if settings.subnetwork_variances == "swag":
            variances = sgd_iterates(density, mode, data, key, IterateSettings(), "Laplace")[0].var(axis=0)
        else:
            variances = gauss_newton(density, mode, data.x, "diagonal", index).variances()
        index = np.argsort(variances, kind="stable")
    return np.sort(index[-_varying_count(density.model, settings) :])


def _log_joint(model: Model, mode: np.ndarray, data: Data) -> float:
    """The log joint density in double precision. A network's last chunk is padded, to spare a compilation."""
    total, done, parts = 0.0, 0, jit(FlatModel.parts)
    with jax.enable_x64(True):
        for rows, count in chunks(data.x, model.work // 20 + 1):
            batch = Batch(rows[:count], data.y[done : done + count], 1.0)
            if isinstance(model, HasPriorScales):
                batch = filled_up(batch.x, batch.y, len(rows))
            _, log_prior, log_likelihood = parts(FlatModel(model), mode, *batch)
            total, done = total + float(log_likelihood), done + count
    return total + float(log_prior)


BACKEND = Backend(
    "laplace",
    "a Gaussian at a mode, with Gauss–Newton curvature",
    LaplaceSettings,
    fit,
    infers_scales=False,
    tunes_prior=True,
    needs="a Gaussian prior",
    accepts=lambda model, rows: has_gaussian_prior(model) or not isinstance(model, HasPriorScales),
    refusal=refusal,
)
