"""Problems with known answers, and comparisons in Monte Carlo standard errors."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.stats import multivariate_normal

import ppl_models as ppl
from ppl_models.data.io.dataframes import as_frame
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import labelled_rows, learn_encoding
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.inference.backend import Data
from ppl_models.models.bnn import BNN
from ppl_models.runs.diagnostics import diagnose

FIXED = {"weight_scale": 2.0, "bias_scale": 1.0, "noise": 0.3}
QUICK = {"width": 10, **FIXED}
EARLIER_RUN = (Path(__file__).parent / "fixtures/format-1/table-classes.nc").read_bytes()


def slow(*values):
    """A case that only the full run takes. The test's other cases are its quick counterparts."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(quick, values):
    return [value if value in quick else slow(value) for value in values]


def public_file(name):
    path = Path(os.environ.get("PPL_DATA_DIR", "")) / name
    if not path.is_file():
        pytest.skip(f"needs {name} under PPL_DATA_DIR")
    return path


def encoded(x, y):
    return Data(x, y, Geometry(x, np.ones(x.shape, bool)).probes(0))


def sine_table(rows=100, seed=0):
    """sin 3x with noise of sd 0.1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, rows)
    return pd.DataFrame({"x": x, "y": np.sin(3 * x) + 0.1 * rng.normal(size=rows)})


def mixed_table(rows=60, seed=0):
    """A numeric column, one with gaps and a categorical one."""
    rng = np.random.default_rng(seed)
    dose, age, site = rng.uniform(0, 5, rows), rng.normal(40, 10, rows), rng.choice(["north", "south"], rows)
    response = np.sin(dose) + 0.02 * age + (site == "south") + 0.3 * rng.normal(size=rows)
    age[::10] = np.nan
    return pd.DataFrame({"dose": dose, "age": age, "site": site, "response": response}).round(4)


LIKELIHOODS = ["gaussian", "several targets", "student-t", "hurdle", "negative-binomial", "categorical"]


def small_default_model(likelihood):
    """With every part that the default can have, for two numbers and a category, as in `with_a_category`."""
    targets = {"several targets": 2, "categorical": 3}.get(likelihood, 1)
    return BNN(
        inputs=5,
        depth=1,
        width=3,
        activation="silu",
        likelihood=likelihood.replace("several targets", "gaussian"),
        targets=targets,
        columns=(0, 1, 2, 2, 2),
        linear=(0, 0, 1, 1, 1),
        is_graded=(True, False, False, False, False),
        noise_spread=0.2,
        noise_floor=0.3,
        target_sd=0.3,
        likelihood_df=None,
        offset=(-6.0,) if likelihood == "hurdle" else (1.0,),
    )


def with_a_category(x):
    """Its two values take turns, and a third feature stands for a new one."""
    return np.column_stack([x, np.eye(3)[np.arange(len(x)) % 2]])


class Linear:
    """Bayesian linear regression on correlated inputs, solved in closed form."""

    def __init__(self, rows=30, correlation=0.8):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, 2)) @ [[1.0, correlation], [0.0, np.sqrt(1 - correlation**2)]] + [0.5, 0.0]
        y = x @ [1.0, -2.0] + 0.5 + FIXED["noise"] * rng.normal(size=rows)
        self.table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})
        self.prior_sd = np.array([FIXED["weight_scale"] / np.sqrt(2)] * 2 + [FIXED["bias_scale"]])
        design, variance = np.c_[x, np.ones(rows)], FIXED["noise"] ** 2
        self.design = design
        self.precision = design.T @ design / variance + np.diag(self.prior_sd**-2)
        self.covariance = np.linalg.inv(self.precision)
        self.sd = np.sqrt(np.diag(self.covariance))
        self.mean = self.covariance @ design.T @ y / variance
        prior_predictive = design * self.prior_sd**2 @ design.T + variance * np.eye(rows)
        self.log_evidence = multivariate_normal(cov=prior_predictive).logpdf(y)

    def fit(self, inference, model=(), **settings):
        settings = {"data.standardize": False, f"inference.{inference}": settings}
        model = {"depth": 0, **FIXED, **dict(model)}
        return ppl.fit(self.table, "y", inference=inference, model=model, settings=settings, seed=1)

    def sd_function(self, covariance):
        return np.sqrt(np.sum(self.design @ covariance * self.design, axis=1))

    def assert_gaussian(self, run, covariance, tolerance):
        """The draws' mean and covariance, in coordinates in which the latter should be the identity."""
        centred = np.concatenate(self.coefficients(run)) - self.mean
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), centred.T)
        np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=tolerance)
        np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=tolerance)

    def coefficients(self, run):
        """A run's draws, as chains × draws × coefficients."""
        sites = run.predictor.sites
        return np.concatenate([sites["raw_weight_0"][:, :, 0], sites["raw_bias_0"]], axis=2) * self.prior_sd


def mean_and_error(draws):
    """The mean over chains × draws, and its Monte Carlo standard error."""
    draws = np.asarray(draws, float)
    return draws.mean(axis=(0, 1)), array_stats.mcse(draws, chain_axis=0, draw_axis=1, method="mean")


def assert_mean(draws, expected, errors=4.0):
    mean, error = mean_and_error(draws)
    np.testing.assert_array_less(np.abs(mean - expected) / error, errors)


def assert_same_mean(first, second, errors=4.0):
    (a, a_error), (b, b_error) = mean_and_error(first), mean_and_error(second)
    np.testing.assert_array_less(np.abs(a - b) / np.hypot(a_error, b_error), errors)


def table_arrays(source, **settings):
    """What a fit would get from any form of `mixed_table`."""
    frame = as_frame(source, DataSettings(**settings), list(mixed_table()))
    frame = labelled_rows(frame, ["response"])
    return np.column_stack(
        learn_encoding(frame, ["response"], None, DataSettings(**settings)).encode_rows(frame)
    )


def check_with(run, function):
    """What the run's check would be, had it these draws of the function."""
    return diagnose(run.predictor, run.preprocessor, run.record, run.diagnostics.probes, function).check
