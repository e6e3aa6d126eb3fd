"""scikit-learn estimators over `fit`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_models.data.tables.encoding import FEWEST_ROWS
from ppl_models.runs.fit import fit
from ppl_models.runs.run import Run
from ppl_models.settings import flatten


class _BNN(BaseEstimator):
    run_: Run

    def __init__(
        self,
        *,
        inference: str = "auto",
        depth: int | None = None,
        width: int | None = None,
        activation: str | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.inference = inference
        self.depth = depth
        self.width = width
        self.activation = activation
        self.settings = settings
        self.random_state = random_state

    def _fit(self, x: np.ndarray, y: np.ndarray, **model: Any) -> Self:
        model |= {"depth": self.depth, "width": self.width, "activation": self.activation}
        given = {name: value for name, value in model.items() if value is not None}
        state = self.random_state
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31)
        settings = flatten(self.settings or {}) | flatten(given, "model.")
        self.run_ = fit(x, y, inference=self.inference, settings=settings, seed=int(seed))
        return self

    def _predict(self, x: Any, level: float = 0.9) -> Any:
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, dtype=float)
        return self.run_.predict(x, level=level).iloc[:, x.shape[1] :]


class BNNRegressor(RegressorMixin, _BNN):
    """A Bayesian neural network for one numeric target or several.

    Args:
        inference: The backend.
        depth, width, activation: The network. None leaves each at its default.
        settings: Any other settings, such as `{"model.likelihood": "student-t"}`.
        random_state: The same integer gives the same fit.

    Attributes:
        run_: The fitted `Run`, to check, compare or save.
    """

    def fit(self, X: Any, y: Any) -> Self:
        checks = {"multi_output": True, "y_numeric": True, "ensure_min_samples": FEWEST_ROWS}
        x, y = validate_data(self, X, y, dtype=float, **checks)
        self._target_shape = y.shape[1:]
        is_like_classes = np.isin(y, (0, 1)).all() and "model.likelihood" not in flatten(self.settings or {})
        return self._fit(x, np.asarray(y, float), likelihood="gaussian" if is_like_classes else None)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, if asked, the sd of a new observation."""
        predicted = self._predict(X)
        mean = self._column(predicted, "mean")
        return (mean, self._column(predicted, "sd")) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval of probability `level`."""
        predicted = self._predict(X, level)
        return self._column(predicted, "lower"), self._column(predicted, "upper")

    def _column(self, predicted: Any, name: str) -> np.ndarray:
        names = [column for column in predicted if column == name or column.endswith(f"_{name}")]
        return predicted[names].to_numpy(copy=True).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class BNNClassifier(ClassifierMixin, _BNN):
    """A Bayesian neural network for classes. Its arguments are those of `BNNRegressor`.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        run_: The fitted `Run`, whose classes are positions in `classes_`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y, dtype=float, ensure_min_samples=FEWEST_ROWS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._fit(x, codes, likelihood="categorical")

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predict(X).filter(regex="^p_").to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
