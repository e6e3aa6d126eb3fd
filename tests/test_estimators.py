import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import sine_table

from ppl_models import BNNClassifier, BNNRegressor

pytestmark = [
    pytest.mark.compile_bound,
    pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning", "ignore::ppl_models.DataWarning"),
]

FOLDS = KFold(2, shuffle=True, random_state=0)
SCALES = {"model.weight_scale": 2, "model.bias_scale": 1, "inference.map.max_steps": 2000}
QUICK = {"inference": "map", "width": 8}


@parametrize_with_checks([BNNRegressor(**QUICK, settings=SCALES | {"model.noise": 0.3})])
def test_scikit_learns_own_checks(estimator, check):
    assert check(estimator) is None


@pytest.mark.slow
@parametrize_with_checks([BNNClassifier(**QUICK, settings=SCALES)])
def test_scikit_learns_own_checks_of_a_classifier(estimator, check):
    assert check(estimator) is None


@pytest.mark.slow
def test_the_regressor_works_in_a_pipeline_under_cross_validation():
    regressor, table = make_pipeline(StandardScaler(), BNNRegressor(inference="nngp")), sine_table()
    assert cross_val_score(regressor, table[["x"]], table.y, cv=FOLDS).min() > 0.9


def test_the_classifier_works_in_a_pipeline_under_cross_validation():
    classifier = make_pipeline(StandardScaler(), BNNClassifier(inference="laplace", width=8, settings=SCALES))
    assert cross_val_score(classifier, *load_iris(return_X_y=True), cv=FOLDS).min() > 0.9


def test_the_regressor_gives_sds_and_intervals():
    table = sine_table()
    regressor = BNNRegressor(inference="nngp").fit(table[["x"]], table.y)
    (mean, sd), (lower, upper) = (
        regressor.predict(table[["x"]], True),
        regressor.predict_interval(table[["x"]]),
    )
    np.testing.assert_allclose([lower, upper], [mean - 1.64485 * sd, mean + 1.64485 * sd], atol=1e-4)
