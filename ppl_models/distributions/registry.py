"""The likelihoods by name."""

from ppl_models.distributions.bernoulli_gamma import Rain
from ppl_models.distributions.categorical import Categorical
from ppl_models.distributions.gaussian import Gaussian
from ppl_models.distributions.heteroscedastic import Heteroscedastic, HeteroscedasticHurdle, HeteroscedasticT
from ppl_models.distributions.hurdle import Hurdle
from ppl_models.distributions.likelihood import GridLikelihood, Likelihood, TableLikelihood
from ppl_models.distributions.negative_binomial import NegativeBinomial
from ppl_models.distributions.poisson import Poisson
from ppl_models.distributions.student_t import StudentT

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


def grid_likelihoods() -> dict[str, GridLikelihood]:
    return {name: family for name, family in LIKELIHOODS.items() if isinstance(family, GridLikelihood)}
