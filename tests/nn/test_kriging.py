"""Kriging beside the textbook formulae for a Gaussian process with the same covariance."""

import jax
import numpy as np
import pytest

from ppl_models.data.task import Points
from ppl_models.nn.heads import GaussianHead
from ppl_models.nn.kriging import Column

pytestmark = pytest.mark.usefixtures("no_tf32")

RNG, LEVEL_SD = np.random.default_rng(0), 3.0
COLUMN = Column((2, 1, 4), LEVEL_SD, GaussianHead(), RNG)


def points(count, live=True):
    x, side, y = (RNG.normal(size=(count, width)).astype("f4") for width in (2, 1, 1))
    return Points(x, side, y, 0.3 * np.abs(y), np.broadcast_to(live, y.shape))


CONTEXT, TARGET = points(12, np.arange(12)[:, None] < 9), points(5)


@pytest.fixture(scope="module")
def exact():
    """The mean, and the covariance of the function and of the observations, in double precision."""
    given, kernel = CONTEXT.at(slice(9)), COLUMN.covariance
    among, shared, own = (
        np.array(kernel(*pair), float) + LEVEL_SD**2
        for pair in ((given, given), (given, TARGET), (TARGET, TARGET))
    )
    weights = np.linalg.solve(among + np.diag(kernel.nugget(given) + given.error[:, 0] ** 2), shared)
    function = own - shared.T @ weights
    return given.y[:, 0] @ weights, function, function + np.diag(kernel.nugget(TARGET))


def test_marginals_and_correlations_are_exact_whatever_the_padding_holds(exact):
    mean, _, covariance = exact
    sd, context = np.sqrt(np.diag(covariance)), jax.tree.map(jax.numpy.asarray, CONTEXT)
    np.testing.assert_allclose(jax.jit(Column.marginals)(COLUMN, context, TARGET)[:2], [mean, sd], atol=2e-3)
    correlation = jax.jit(Column.correlation)(COLUMN, context, TARGET)
    np.testing.assert_allclose(correlation, covariance / np.outer(sd, sd), atol=2e-3)


def test_as_many_targets_as_stations_get_what_fewer_do():
    """XLA has fused large square matrices wrongly."""
    context, target = (jax.tree.map(jax.numpy.asarray, points(200)) for _ in range(2))
    square, oblong = (jax.jit(Column.marginals)(COLUMN, context, target.at(slice(n)))[0] for n in (200, 9))
    np.testing.assert_allclose(square[:9], oblong, atol=5e-3)


def test_draws_have_that_covariance_and_do_not_depend_on_the_other_targets(exact):
    _, function, covariance = exact
    keys, sd = jax.random.split(jax.random.key(0), 1500), np.sqrt(np.diag(covariance))
    errors, nugget = jax.jit(Column.errors)(COLUMN, CONTEXT, TARGET, keys)
    np.testing.assert_allclose(errors.T @ errors / len(keys), function / np.outer(sd, sd), atol=0.12)
    np.testing.assert_allclose(nugget, 1 - np.diag(function) / sd**2, atol=2e-3)
    fewer = jax.jit(Column.errors)(COLUMN, CONTEXT, TARGET.at(slice(2)), keys[:3])[0]
    np.testing.assert_allclose(fewer, errors[:3, :2], atol=2e-3)
