"""The backends by name, and the one way in which any of them is run."""

from collections.abc import Iterable
from dataclasses import replace

import jax

from ppl_models.errors import InputError, listing, nearest
from ppl_models.inference import auto, dropout, importance, nngp, nuts, svi
from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.gaussian_process import GaussianProcess
from ppl_models.inference.posterior import Posterior
from ppl_models.inference.scale_estimate import estimate_scales
from ppl_models.inference.weight_draws import WeightDraws
from ppl_models.models.bnn import BNN
from ppl_models.settings import Settings

BACKENDS = {module.BACKEND.name: module.BACKEND for module in (auto, nuts, svi, importance, dropout, nngp)}
DEFAULT_BACKEND = "auto"
AUDITED_BY_DEFAULT = ("svi", "dropout", "importance", "nngp")

POSTERIORS: dict[str, type[Posterior]] = {kind.kind: kind for kind in (WeightDraws, GaussianProcess)}


def register_backend(backend: Backend) -> None:
    """Make a backend of your own available wherever one is named."""
    if backend.name in BACKENDS:
        raise InputError(f"There is already a backend called {backend.name!r}. Choose another name.")
    BACKENDS[backend.name] = backend


def find_backend(name: object, labels: Iterable[str] = ()) -> Backend:
    """`labels` are the user's own, which a mistyped name may have meant."""
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(
            f"Unknown inference method {name!r}. Did you mean {nearest(str(name), [*BACKENDS, *labels])!r}? "
            f"The backends are {listing(BACKENDS)}."
        )
    return BACKENDS[name]


def misfit(backend: Backend, model: BNN, rows: int) -> str | None:
    """Why a backend cannot fit this model to this many rows, or None if it can."""
    if backend.accepts(model, rows):
        return None
    others = [name for name, other in BACKENDS.items() if other.accepts(model, rows)]
    return f"The backend {backend.name!r} needs {backend.needs}. These can fit this model: {listing(others)}."


def infer(backend: Backend, model: BNN, data: Data, seed: int, settings: Settings) -> Posterior:
    """Run a backend, first estimating any scales that it cannot infer."""
    key = jax.random.key(seed)
    if not model.inferred or backend.will_infer_scales(model, len(data.y), settings):
        return backend.fit(model, data, key, settings)
    posterior = backend.fit(estimate_scales(model, data), data, key, settings)
    note = (
        f"{backend.name} does not infer {model.inferred_in_words} here. It uses point estimates: "
        "the most probable values under the network's wide limit."
    )
    return replace(posterior, notes=(*posterior.notes, note))
