"""Widening a process's intervals by as much as it has overfitted."""

from dataclasses import replace

import numpy as np

from ppl_models.data.task import target_values, unstacked
from ppl_models.data.training_tasks import TrainingTasks
from ppl_models.distributions.mixtures import LocationScaleMixture
from ppl_models.predictors.amortised.predictor import Amortised

_WIDEST = 1.25  # A process that needs more has some other fault, which its check should report.
# Fitted to n stations, kriging's intervals are about 1 + 7 / n times too narrow at others, as found on
# temperatures in Morocco and Iberia. That rule counts for as much as so many held-out stations.
_OPTIMISM, _TRUST = 7.0, 30


def widened(predictor: Amortised, tasks: TrainingTasks) -> Amortised:
    """With the least factor on its scales, from one up, by which 90% intervals cover the validation tasks.

    A few held-out stations say little, so their factor is drawn towards the one that such networks need.
    """
    if not predictor.architecture.is_widened:
        return predictor
    values, ratios = target_values(validation := unstacked(tasks.validation)), []
    for positions, mixture in predictor.marginals(validation):
        assert isinstance(mixture, LocationScaleMixture)
        ratios.append(np.abs(values[positions] - mixture.mean) / (mixture.quantile(0.95) - mixture.mean))
    factor = np.nan_to_num(np.quantile(np.concatenate(ratios), 0.9))
    if stations := tasks.stations:
        factor = np.average([factor, 1 + _OPTIMISM / stations.trained], weights=[stations.held_out, _TRUST])
    factor = np.clip(factor, 1, _WIDEST)
    architecture = predictor.architecture.model_copy(update={"widening": round(float(factor), 2)})
    return replace(
        predictor, architecture=architecture, network=architecture.with_parameters(predictor.network)
    )
