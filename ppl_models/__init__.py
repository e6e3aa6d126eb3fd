"""Bayesian neural networks and neural processes in NumPyro, with an audit against exact inference.

    import ppl_models as ppl

    run = ppl.fit(frame, target="y", inference="svi")
    run.predict(new_rows)
    ppl.audit(frame, target="y", out="audit")

Importing the package loads neither JAX nor NumPyro, and no part of it changes a global JAX setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppl_models.errors import ConvergenceWarning, DataWarning, FitError, InputError

if TYPE_CHECKING:
    from ppl_models.audits.audit import audit
    from ppl_models.audits.compare import compare
    from ppl_models.audits.comparison import Comparison
    from ppl_models.audits.export import export
    from ppl_models.audits.suite.benchmark import benchmark
    from ppl_models.data.datasets.examples import example
    from ppl_models.data.datasets.processes import Process
    from ppl_models.decisions.suggest import suggest
    from ppl_models.estimators import BNNClassifier, BNNRegressor
    from ppl_models.inference.custom import register_backend
    from ppl_models.models.bnn_prior import bnn
    from ppl_models.nn.families import Dropout, MeanField
    from ppl_models.plots.maps import plot_fields
    from ppl_models.plots.network import plot_network
    from ppl_models.plots.prior import plot_prior
    from ppl_models.plots.series import plot_series
    from ppl_models.plots.training import plot_training
    from ppl_models.runs.catalogue import catalogue
    from ppl_models.runs.explanation import explain
    from ppl_models.runs.fit import fit
    from ppl_models.runs.load import load
    from ppl_models.runs.prior import neural_process
    from ppl_models.runs.run import Run
    from ppl_models.sweeps.case import Case
    from ppl_models.sweeps.sweep import sweep

__all__ = [
    "BNNClassifier",
    "BNNRegressor",
    "Case",
    "Comparison",
    "ConvergenceWarning",
    "DataWarning",
    "Dropout",
    "FitError",
    "InputError",
    "MeanField",
    "Process",
    "Run",
    "audit",
    "benchmark",
    "bnn",
    "catalogue",
    "compare",
    "example",
    "explain",
    "export",
    "fit",
    "load",
    "neural_process",
    "plot_fields",
    "plot_network",
    "plot_prior",
    "plot_series",
    "plot_training",
    "register_backend",
    "suggest",
    "sweep",
]

_HOMES = {
    "BNNClassifier": "estimators",
    "BNNRegressor": "estimators",
    "Case": "sweeps.case",
    "Comparison": "audits.comparison",
    "Dropout": "nn.families",
    "MeanField": "nn.families",
    "Process": "data.datasets.processes",
    "Run": "runs.run",
    "audit": "audits.audit",
    "benchmark": "audits.suite.benchmark",
    "bnn": "models.bnn_prior",
    "catalogue": "runs.catalogue",
    "compare": "audits.compare",
    "example": "data.datasets.examples",
    "explain": "runs.explanation",
    "export": "audits.export",
    "fit": "runs.fit",
    "load": "runs.load",
    "neural_process": "runs.prior",
    "plot_fields": "plots.maps",
    "plot_network": "plots.network",
    "plot_prior": "plots.prior",
    "plot_series": "plots.series",
    "plot_training": "plots.training",
    "register_backend": "inference.custom",
    "suggest": "decisions.suggest",
    "sweep": "sweeps.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
