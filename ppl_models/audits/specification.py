"""A run's model in numbers and plain words, for someone who is to rebuild it without reading this package."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from ppl_models.audits.answers import answer_columns
from ppl_models.data.columns.features import Categorical, Numeric
from ppl_models.data.columns.targets import Classes
from ppl_models.data.columns.warps import UNBOUNDED, Warp
from ppl_models.data.io.csv_output import as_written
from ppl_models.data.tables.encoding import Encoding
from ppl_models.models import noise_basis
from ppl_models.models.bnn import BNN
from ppl_models.models.priors import describe_prior
from ppl_models.nn.activations import FORMULAS
from ppl_models.results import plain
from ppl_models.runs.run import PosteriorRun

_ABOUT = [
    "A Bayesian neural network. Encode train.csv as `features` and `targets` say, and fit the model in "
    "`network`, `scales` and `likelihood`. Then give its function at each row of probes.csv, as "
    "`answer` says.",
    "Indices start at 0. Test your version of the model against `check` before you fit it.",
]
_FEATURES = [
    "Each entry gives one element of the network's input x, in order.",
    "number: (value - centre) / scale, and then any warp. An empty cell has the value `fill`.",
    "empty: 1 if the cell is empty, and otherwise 0.",
    "category: 1 if the cell is `label`, and otherwise 0.",
]
_WARP = [
    "A warp maps u = (value - centre) / scale to a real number, and is increasing. Below, names are its own.",
    "b(v) = asinh((v - middle) / width)",
    "h(v) = b(v) + softness * log(1 - exp((b(low) - b(v)) / softness)) - softness * log(1 - exp((b(v) - "
    "b(high)) / softness)). Leave out the term of a bound that is null.",
    "g(v) = (h(v) - shift) / divisor",
    "warp(u) = g(c) + g'(c) * (u - c), where c is u clipped to [start, end]. A null end does not clip.",
    "To go back, invert it, and clip the result to [low, high].",
]
_NETWORK = [
    "h = x. For each layer but the last, h = activation(W h + b). The outputs are f = W h + b of the last.",
    "If `skip` is true, the last layer takes the concatenation of h and x in place of h.",
    "If there is an `input_matrix`, the first layer takes that matrix times x in place of x.",
    "A layer's W has the shape outputs × inputs. All weights and biases are independent given the scales:",
    "W[o, i] = z * weight_scale[scale_index[i]] / sqrt(fan_in[i]) and b[o] = z * bias_scale[layer's index],",
    "where each z has the distribution `z`, with mean 0 and variance 1.",
]
_SCALES = [
    "Each has a `value` if it is fixed. Otherwise its elements have independent priors:",
    "half-normal: the absolute value of a normal with mean 0 and this `sd`;",
    "log-normal: floor + median * exp(sd * a standard normal).",
    "A method that cannot infer one may fix it at its `posterior_median`, as this package's own methods do.",
]
_LIKELIHOOD = [
    "Rows are independent. With T targets, target t has the outputs f0 = f[t], f1 = f[T + t] and so on, and "
    "y is its encoded value. `formula` uses those, `scales`, and the numbers beside it.",
    "The prior of the weights and the likelihood are both raised to the power 1 / temperature.",
]
_ANSWER = [
    "Write a table with a row for each row of probes.csv, in order, and run: ppl compare REFERENCE.nc TABLE",
    "The function is the mean of the target given the weights, in the units of train.csv, or for classes "
    "each one's probability. It holds no noise. If the target has a warp, average the unwarped value over "
    "the noise.",
    "Give `draws`, numbered from 0, each of which is one joint draw at all the probes; or else `moments`, "
    "which are its posterior mean and sd. Only draws show whether correlations are right, and at least "
    "400 independent ones keep chance out of your distance.",
    "You may add a column `seconds`, with the time of your fit, and `sd_noise`, if you inferred the noise.",
]


def specification(run: PosteriorRun) -> dict[str, Any]:
    model, encoding = run.predictor.model, run.preprocessor.encoding
    assert isinstance(model, BNN)
    features, outputs = _features(encoding), answer_columns(encoding.target)
    columns = [*features, *(targets := _targets(encoding))]
    return plain(
        {
            "written_by": f"ppl-models {version('ppl-models')}",
            "about": _ABOUT,
            "features": {"about": _FEATURES, "entries": features},
            "targets": targets,
            **({"warps": _WARP} if any(column.get("warp") for column in columns) else {}),
            "network": _network(model),
            "scales": {"about": _SCALES} | _scales(model, run.predictor.median_scales()),
            "likelihood": _likelihood(model, encoding),
            "answer": {
                "about": _ANSWER,
                "draws": [f"{start}draw_0" for _, start in outputs],
                "moments": [name for mean, start in outputs for name in (mean, f"{start}sd_function")],
            },
            "check": _check(run, model),
        }
    )


def _features(encoding: Encoding) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for column in encoding.inputs:
        name = {"column": as_written(column.name)}
        if isinstance(column, Categorical):
            entries += [name | {"kind": "category", "label": as_written(label)} for label in column.labels]
        elif isinstance(column, Numeric):
            entries.append(_number(column) | ({"fill": column.fill} if column.has_gaps else {}))
            entries[-1] |= {"unit": "days"} if column.name in encoding.dates else {}
            entries += [name | {"kind": "empty"}] * column.has_gaps
    return entries


def _targets(encoding: Encoding) -> list[dict[str, Any]]:
    if isinstance(target := encoding.target, Classes):
        labels = list(map(as_written, target.outputs))
        about = "y is the position of the cell in `labels`"
        return [{"column": as_written(target.name), "kind": "class", "about": about, "labels": labels}]
    return [_number(column) for column in target.columns]


def _number(column: Numeric) -> dict[str, Any]:
    scaling = {"centre": column.centre, "scale": column.scale, "warp": column.warp and _warp(column.warp)}
    return {"column": as_written(column.name), "kind": "number"} | scaling


def _warp(warp: Warp) -> dict[str, float | None]:
    """Under names that differ from those of the column's own centre and scale."""
    names = {"centre": "middle", "scale": "divisor"}
    return {
        names.get(key, key): value if abs(value) < UNBOUNDED / 4 else None
        for key, value in asdict(warp).items()
    }


def _network(model: BNN) -> dict[str, Any]:
    layers = [
        {"inputs": shape[1], "outputs": shape[0], "scale_index": groups.tolist(), "fan_in": fan_ins.tolist()}
        for shape, (groups, fan_ins) in zip(model.layer_shapes, model.groups_and_fan_ins, strict=True)
    ]
    return {
        "about": _NETWORK,
        "activation": {"name": model.activation, "formula": FORMULAS[model.activation]},
        "skip": bool(model.linear),
        "input_matrix": model.covariance_root,
        "z": {"name": model.prior, "formula": describe_prior(model.prior, model.prior_df)},
        "layers": layers,
    }


def _scales(model: BNN, medians: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each as a list, though it have one element."""
    sds = dict(zip(("weight_scale", "bias_scale"), model.hyperprior_scales(), strict=True))
    scales = {name: {"value": np.ravel(value).tolist()} for name, value in model.fixed_scales().items()}
    for name in model.inferred:
        if name in sds:
            prior = {"prior": "half-normal", "sd": sds[name].tolist()}
        else:
            floor, median, sd, _ = model.log_normals[name]
            prior = {"prior": "log-normal", "floor": floor, "median": median, "sd": sd}
        scales[name] = prior | {
            "posterior_median": np.ravel(model.fixed_at(medians).fixed_scales()[name]).tolist()
        }
    return scales


def _likelihood(model: BNN, encoding: Encoding) -> dict[str, Any]:
    family = model.family
    values: dict[str, Any] = {
        "about": _LIKELIHOOD,
        "name": model.likelihood,
        "temperature": model.temperature,
    }
    values["formula"] = family.formula or family.description
    if model.known_noise:
        values["sigma"] = "the cell of the target's column in `error_bars`, divided by the target's scale"
        values["error_bars"] = [as_written(bar.name) for bar in encoding.error_bars]
    elif "noise_ratios" in model.scale_names:
        values["sigma"] = (
            "noise_floor + (noise[t] - noise_floor) * the product over k of noise_ratios[K t + k] ** term_k, "
            "for the K `noise_terms`; term_k = height * tanh(slope * (x[feature] - place)) - level"
        )
        values["noise_terms"] = noise_basis.terms(model.is_graded)
    elif family.takes_noise:
        values["sigma"] = "noise[t]"
    words = f"{values['formula']} {values.get('sigma')}"
    return values | {
        name: getattr(model, name) for name in ("noise_floor", "target_sd", "offset") if name in words
    }


def _check(run: PosteriorRun, model: BNN) -> dict[str, Any]:
    assert run.preprocessor.training is not None
    (x, y), fixed = run.preprocessor.training, model.fixed_at(run.predictor.median_scales())
    grids = [1.0 + np.add.outer(np.arange(outs), 2 * np.arange(ins)) for outs, ins in model.layer_shapes]
    sites = model.weight_sites([(np.cos(grid), np.sin(grid[:, 0])) for grid in grids])
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        outputs = fixed.outputs(sites, jax.numpy.asarray(x))
        log_likelihood = float(fixed.observe(outputs, sites, jax.numpy.asarray(x)).log_prob(y).sum())
    return {
        "about": [
            "With each scale at its value or posterior median, z = cos(1 + o + 2 i) for each W[o, i], and "
            "z = sin(1 + o) for each b[o]: x, y and f at the first row of train.csv, and the sum of "
            "log p(y | f) over all its rows."
        ],
        "x": x[0, : model.inputs].tolist(),
        "y": np.ravel(y[0]).tolist(),
        "f": np.asarray(outputs)[0].tolist(),
        "log_likelihood": log_likelihood,
    }
