"""The likelihoods by name."""

from ppl_models.distributions.bernoulli_gamma import Rain
from ppl_models.distributions.categorical import Categorical
from ppl_models.distributions.gaussian import Gaussian
from ppl_models.distributions.heteroscedastic import Heteroscedastic, HeteroscedasticHurdle, HeteroscedasticT
from ppl_models.distributions.hurdle import Hurdle
from ppl_models.distributions.likelihood import Likelihood, ProcessLikelihood, TableLikelihood
from ppl_models.distributions.negative_binomial import NegativeBinomial
from ppl_models.distributions.poisson import Poisson
from ppl_models.distributions.student_t import StudentT
from ppl_models.nn.heads import GridHead

LIKELIHOODS: dict[str, Likelihood] = {
    "gaussian": Gaussian(),
    "heteroscedastic": Heteroscedastic(),
    "student-t": StudentT(),
    "heteroscedastic-t": HeteroscedasticT(),
    "poisson": Poisson(),
    "negative-binomial": NegativeBinomial(),
    "hurdle": Hurdle(),
    "heteroscedastic-hurdle": HeteroscedasticHurdle(),
    "categorical": Categorical(),
    "bernoulli-gamma": Rain(),
}


def table_likelihoods() -> dict[str, TableLikelihood]:
    return {name: family for name, family in LIKELIHOODS.items() if isinstance(family, TableLikelihood)}


def process_likelihoods() -> dict[str, ProcessLikelihood]:
    return {name: family for name, family in LIKELIHOODS.items() if isinstance(family, ProcessLikelihood)}


def grid_likelihoods() -> dict[str, ProcessLikelihood]:
    """A field is not warped, which a hurdle needs."""
    return {
        name: family
        for name, family in process_likelihoods().items()
        if issubclass(family.head_type, GridHead) and "zero" not in family.parameter_names
    }
