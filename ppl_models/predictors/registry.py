"""The predictors that a run file can hold, by their `kind`."""

from ppl_models.models.processes.architecture import Architecture
from ppl_models.predictors.amortised.gridded import GriddedPredictor
from ppl_models.predictors.amortised.kriging import KrigingPredictor
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.predictors.amortised.scattered import ScatteredPredictor
from ppl_models.predictors.gaussian_process import GaussianProcess
from ppl_models.predictors.linearised import Linearised
from ppl_models.predictors.predictor import Predictor
from ppl_models.predictors.weight_draws import WeightDraws

PREDICTORS: dict[str, type[Predictor]] = {
    WeightDraws.kind: WeightDraws,
    Linearised.kind: Linearised,
    GaussianProcess.kind: GaussianProcess,
    ScatteredPredictor.kind: ScatteredPredictor,
    KrigingPredictor.kind: KrigingPredictor,
    GriddedPredictor.kind: GriddedPredictor,
}


def amortised(architecture: Architecture) -> type[Amortised]:
    """The predictor for a network of this architecture."""
    return next(
        kind
        for kind in (KrigingPredictor, ScatteredPredictor, GriddedPredictor)
        if isinstance(architecture, kind.architecture_type)
    )
