"""The backends by name, and the one way in which any of them is run."""

import os
import runpy
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import jax

from ppl_models.errors import InputError, listing, nearest
from ppl_models.inference.backend import Backend, Data, beyond_memory, chain_count
from ppl_models.inference.gaussian import laplace, nngp, subspace, swag
from ppl_models.inference.gaussian.scale_estimate import estimate_scales
from ppl_models.inference.mcmc import auto, hmc, mclmc, nuts, sghmc, sgld
from ppl_models.inference.mcmc.hamiltonian import ChainSettings
from ppl_models.inference.point import ensemble
from ppl_models.inference.point import map as map_
from ppl_models.inference.variational import dropout, global_inducing, importance, pbp, svi
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.model import Model
from ppl_models.predictors.posterior import Posterior
from ppl_models.settings import Settings

_MODULES = (
    *(auto, nuts, hmc, mclmc, sgld, sghmc),
    *(svi, importance, global_inducing, dropout, pbp, laplace, map_, ensemble, swag, subspace, nngp),
)

BACKENDS: dict[str, Backend] = {module.BACKEND.name: module.BACKEND for module in _MODULES}
_BUILT_IN = tuple(BACKENDS)
DEFAULT_BACKEND, LATENT_REFERENCE = "auto", "nuts"
LATENT_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.fit_latents)
# Approximations of different kinds, none of which runs Markov chains.
AUDITED_BY_DEFAULT = ("svi", "dropout", "importance", "nngp", "laplace", "ensemble")


def add_backend(backend: Backend) -> None:
    """A user's backend replaces an earlier one of the same name, as when a notebook's cell is run again."""
    if backend.name in (*_BUILT_IN, "reference", "encoder"):
        raise InputError(f"There is already a method called {backend.name!r}. Choose another name.")
    BACKENDS[backend.name] = backend


@cache
def load_custom_backends() -> None:
    """Run the Python files in `PPL_BACKENDS`, to give the command and a sweep's workers their backends."""
    for path in filter(None, os.environ.get("PPL_BACKENDS", "").split(os.pathsep)):
        if not os.path.isfile(path):
            raise InputError(f"PPL_BACKENDS names {path}, which is not a file. Correct it, or unset it.")
        runpy.run_path(path)


def find_backend(name: object, labels: Iterable[str] = ()) -> Backend:
    """The backend of this name. `labels` are the user's other names, to suggest for a mistyped one."""
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(
            f"Unknown inference method {name!r}. Did you mean {nearest(str(name), [*BACKENDS, *labels])!r}? "
            f"The backends are {listing(BACKENDS, len(BACKENDS))}."
        )
    return BACKENDS[name]


def why_unsuitable(backend: Backend, model: Model, rows: int, settings: Settings) -> str | None:
    """Why a backend cannot fit this model to this many rows, or None if it can."""
    if not backend.accepts(model, rows):
        others = [name for name, other in BACKENDS.items() if other.accepts(model, rows)]
        return (
            f"The backend {backend.name!r} needs {backend.needs}. "
            f"These can fit this model: {listing(others, len(others))}."
        )
    draws = (getattr(settings, "draws", 1) or ChainSettings().draws) * chain_count(settings)
    batch = getattr(settings, "batch_size", rows) or 1
    return (
        backend.refusal(model, rows, settings)
        or beyond_memory(
            24 * draws * (model.weight_count + 1000),
            f"{draws:,} draws of {model.weight_count:,} weights",
            "Keep fewer with this backend's draws, take a smaller network, or use ensemble or map.",
        )
        or beyond_memory(
            min(batch, rows) * model.work / 2,
            f"A gradient on {min(batch, rows):,} rows",
            "Use a backend with a batch_size, such as sghmc, laplace or ensemble, and keep that small.",
        )
    )


@jax.default_matmul_precision("highest")  # A GPU's default keeps three digits, too few for a Metropolis test.
def infer(backend: Backend, model: Model, data: Data, seed: int, settings: Settings) -> Posterior:
    """Run a backend, first estimating any scales that it cannot infer."""
    key = jax.random.key(seed)
    handles_scales = backend.estimates_scales or backend.handles_scales(model, len(data.y), settings)
    if handles_scales or not model.inferred or not isinstance(model, HasPriorScales):
        return backend.fit(model, data, key, settings)
    fixed, note = estimate_scales(model, data, key, backend.name)
    posterior = backend.fit(fixed, data, key, settings)
    return replace(posterior, notes=(*posterior.notes, note))
