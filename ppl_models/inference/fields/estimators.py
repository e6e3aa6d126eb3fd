"""Estimates of the joint likelihood of frames under a latent process. On average they are too low."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.diagnostics.weights import evidence
from ppl_models.inference.fields.tiling import Canvas, Tile, TrainedField, standard_latent
from ppl_models.inference.processes.estimators import Estimate, anneal
from ppl_models.models.fields.generative import log_likelihood
from ppl_models.models.latents import latent_distribution
from ppl_models.nn.grids.process import Encoded, FieldProcess


def estimate(
    trained: TrainedField, canvas: Canvas, estimator: str, particles: int, temperatures: int
) -> Estimate:
    """`ml` draws from the prior and `importance` from the guide. `annealed` starts from any guide."""
    if estimator == "annealed":
        parts = trained.each(_annealed, canvas, particles, temperatures, trained.plan.has_guide, whole=True)
    else:
        parts = trained.each(_weighted, canvas, particles, estimator == "importance")
    log_weights = np.zeros((len(canvas.seeds), particles))
    for rows, _, _, own in parts:
        log_weights[rows] += own
    return Estimate(*np.transpose([evidence(own) for own in log_weights]))


def _log_weight(network: FieldProcess, tile: Tile, prior: Encoded, proposal: Encoded, raw: Array) -> Array:
    """The part of it that falls in the tile's core."""
    latent = proposal.location + proposal.scale * raw
    own = log_likelihood(network, prior, latent, tile.frames._replace(wanted=tile.frames.wanted & tile.core))
    ratio = latent_distribution(prior).base_dist.log_prob(latent)
    ratio -= latent_distribution(proposal).base_dist.log_prob(latent)
    if stride := network.body.latent_stride:
        ratio *= tile.core[:, ::stride, ::stride]
    return own + ratio.reshape(*own.shape, -1).sum(axis=-1)


def _weighted(network: FieldProcess, tile: Tile, particles: int, informed: bool) -> Array:
    prior = network.encode(tile.frames)
    proposal = network.guide(prior, tile.frames) if informed else prior
    return jax.lax.map(
        lambda draw: _log_weight(network, tile, prior, proposal, standard_latent(network, prior, tile, draw)),
        jnp.arange(particles),
    ).T


def _annealed(network: FieldProcess, tile: Tile, particles: int, temperatures: int, informed: bool) -> Array:
    prior = network.encode(tile.frames)
    proposal = network.guide(prior, tile.frames) if informed else prior
    return anneal(
        lambda raw: _log_weight(network, tile, prior, proposal, raw),
        prior.scale.shape[1:],
        tile.keys,
        particles,
        temperatures,
    )
