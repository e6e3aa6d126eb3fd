"""A trained neural process as a prior over functions, in a NumPyro model of the user's own."""

from typing import Any

import numpyro
from jaxtyping import Array

from ppl_models.errors import InputError, listing
from ppl_models.models.processes.architecture import LATENT
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.runs.process_model import pose
from ppl_models.runs.run import Run


def neural_process(name: str, run: Run, context: Any, x: Any) -> Array:
    """Draw a function from a trained process, inside a NumPyro model of your own.

    The latent is the sample site `<name>_z`, a standard normal, and the function is the deterministic site
    `name`. Any of NumPyro's inference methods can then condition it on whatever your model observes.

    Args:
        name: Of the site.
        run: An `lnp`, `anp`, `convlnp` or `convgnp`, from `fit` or `load`.
        context: What has been seen of the one series or of the frames, as for `Run.predict`, or None for the
            prior. For a series it may also be a pair of arrays, of coordinates and of values.
        x: Where the function is wanted. For a series, an array of coordinates in your units, which may depend
            on other sites, or a table, which also gives any side inputs. On a grid, a field or a table of
            places, each of which takes its nearest cell.

    Returns:
        The function in the target's units, without the noise, with one value for each point or in the shape
        of the field. Several targets, or classes, add a last axis. Under a warp it is the median. Where `x`
        is traced, it is NaN at points too far from the context or from training.

    Raises:
        InputError: If the run has no latent, or the context or the points cannot be used.
    """
    process = run.predictor
    if not (
        isinstance(process, Amortised) and (process.traits.has_latent or process.traits.name == "convgnp")
    ):
        raise InputError(
            f"Only {listing([*LATENT, 'convgnp'])} draw a whole function from a latent. Fit one of those."
        )
    posed = pose(run, context, x)
    return numpyro.deterministic(name, posed.function(posed.parameters(f"{name}_z")))
