"""A likelihood from outside the package: this file, and one line in the registry."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ppl_models as ppl
from ppl_models.distributions.gaussian import location_scale_coordinates
from ppl_models.distributions.likelihood import ProcessLikelihood, TableLikelihood
from ppl_models.distributions.mixtures import LocationScaleMixture
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.models.function import Function
from ppl_models.nn.heads import GaussianHead


@dataclass(frozen=True)
class LogisticMixture(LocationScaleMixture):
    noise_scale: np.ndarray

    standard_cdf = staticmethod(stats.logistic.cdf)
    standard_quantile = staticmethod(stats.logistic.ppf)
    standard_log_density = staticmethod(stats.logistic.logpdf)

    @property
    def scale(self):
        return self.noise_scale

    @property
    def sd_noise(self):
        return np.sqrt(self.average(self.scale**2) * np.pi**2 / 3)

    def standard_score(self, z):
        return -np.tanh(z / 2)

    def sample(self, rng, components):
        return rng.logistic(*self.pick(components, self.location, self.scale))


class Logistic(TableLikelihood, ProcessLikelihood):
    description = "logistic noise"
    support = "real"
    parameter_names = ("location", "scale")
    numpyro_types = (dist.Logistic,)
    takes_noise = True
    head_type = GaussianHead  # It gives a location and a positive scale.

    def distribution(self, parameters, validate_args=False):
        return dist.Logistic(parameters["location"], parameters["scale"], validate_args=validate_args)

    def make_mixture(self, log_weight, parameters):
        return LogisticMixture(log_weight, parameters["location"], parameters["scale"])

    def from_outputs(self, outputs):
        return {"location": outputs.values[0], "scale": outputs.noise}

    def fisher_coordinates(self, parameters):
        return location_scale_coordinates(parameters, 1 / 3, (np.pi**2 + 3) / 9)

    def match_moments(self, y, head):
        return {"location": y.mean(), "scale": y.std() * 3**0.5 / np.pi}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(LIKELIHOODS, "logistic", Logistic())


NOISE, RNG = 0.3, np.random.default_rng(0)
X = RNG.normal(size=60)
ROWS = pd.DataFrame({"x": X, "y": 0.5 + 1.5 * X + RNG.logistic(0, NOISE, 60)})
TRAINING, NEW = ROWS[:50], ROWS[50:]


def fit(inference):
    model = {"likelihood": "logistic", "depth": 0, "weight_scale": 2.0, "bias_scale": 1.0, "noise": NOISE}
    return ppl.fit(TRAINING, "y", inference=inference, model=model, settings={"data.standardize": False})


def by_quadrature():
    """The posterior's mass on a grid of slopes and intercepts, and each one's line at the new rows."""
    slope, bias = (axis.reshape(-1, 1) for axis in np.mgrid[1:2:150j, 0:1:150j])
    log_mass = stats.logistic.logpdf(TRAINING.y, slope * TRAINING.x.to_numpy() + bias, NOISE).sum(axis=1)
    mass = np.exp(log_mass - (slope[:, 0] / 2) ** 2 / 2 - bias[:, 0] ** 2 / 2)
    return mass / mass.sum(), slope * NEW.x.to_numpy() + bias


@pytest.mark.parametrize("inference", ["auto", "laplace"])
def test_it_fits_predicts_scores_and_is_saved(inference, tmp_path):
    run, (mass, f) = fit(inference), by_quadrature()
    predicted, sd_function = run.predict(NEW, level=0.9), np.sqrt(mass @ (f - mass @ f) ** 2)
    np.testing.assert_allclose(predicted["mean"], mass @ f, atol=0.02)
    np.testing.assert_allclose(predicted.sd_function, sd_function, rtol=0.15)
    np.testing.assert_allclose(predicted.sd_noise, NOISE * np.pi / 3**0.5)
    np.testing.assert_allclose(mass @ stats.logistic.cdf(predicted.upper, f, NOISE), 0.95, atol=0.004)
    exact = np.log(mass @ stats.logistic.pdf(NEW.y, f, NOISE)).mean()
    assert run.score(NEW).log_likelihood == pytest.approx(exact, abs=0.02)

    run.save(tmp_path / "run.nc")
    pd.testing.assert_frame_equal(ppl.load(tmp_path / "run.nc").predict(NEW, level=0.9), predicted)
    del LIKELIHOODS["logistic"]
    with pytest.raises(ppl.InputError, match="likelihood 'logistic', which is not built in"):
        ppl.load(tmp_path / "run.nc")


def test_a_backend_that_needs_gaussian_noise_refuses_it():
    with pytest.raises(ppl.InputError, match=r"'nngp' needs .* Gaussian noise"):
        fit("nngp")


def test_a_users_function_can_have_it():
    def line(x, y=None):
        slope = numpyro.sample("slope", dist.Normal())
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Logistic(slope * x[:, 0], NOISE), obs=y)

    assert Function.of(line, 1, (), 1.0).likelihood == "logistic"


@pytest.mark.parametrize("name", ["bernoulli-gamma", "gamma", ["gaussian"]])
def test_a_table_refuses_any_other_likelihood(name):
    with pytest.raises(
        ppl.InputError, match=r"it should be 'auto', 'gaussian', .* 'categorical' or 'logistic'"
    ):
        ppl.fit(TRAINING, "y", model={"likelihood": name})


@pytest.mark.compile_bound
@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_a_process_on_a_grid_takes_it_too():
    noise = xr.DataArray(np.random.default_rng(1).logistic(0, NOISE, (40, 8, 8)), name="v")
    settings = {"model.likelihood": "logistic", "model.width": 8, "model.depth": 1, "train.steps": 100}
    settings |= {"train.optimiser": "adam", "train.learning_rate": 0.01, "model.climatology": False}
    run = ppl.fit(noise[:30], "v", model="cnp", settings=settings)
    new = noise[30:]
    predicted = run.predict(new, context=new.where(new.dim_1 < 4)).isel(dim_1=slice(4, None))
    np.testing.assert_allclose(predicted.sd.mean(), NOISE * np.pi / 3**0.5, rtol=0.1)
    np.testing.assert_allclose(
        (predicted.upper - predicted["mean"]) / predicted.sd, np.log(19) * 3**0.5 / np.pi, rtol=1e-4
    )
