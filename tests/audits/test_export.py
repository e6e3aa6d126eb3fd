"""An exported model is rebuilt here from its three files, by following the words in `model.json`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_softmax
from support import QUICK, mixed_table, sine_table, slow_but

import ppl_models as ppl
from ppl_models.inference import registry

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]


def warped(u, w):
    def b(v):
        return np.arcsinh((v - w["middle"]) / w["width"])

    def g(v):
        h = b(v)
        for bound, side in (("low", 1), ("high", -1)):
            if w[bound] is not None:
                h = h + side * w["softness"] * np.log(1 - np.exp(side * (b(w[bound]) - b(v)) / w["softness"]))
        return (h - w["shift"]) / w["divisor"]

    c = np.clip(u, w["start"], w["end"])
    return g(c) + g(c + 1e-20j).imag / 1e-20 * (u - c)


def encoded(table, entry):
    cells = table[entry["column"]]
    if entry["kind"] != "number":
        if entry["kind"] == "class":
            return cells.map(entry["labels"].index).to_numpy()
        return (cells.isna() if entry["kind"] == "empty" else cells == entry["label"]).to_numpy(float)
    u = (cells.fillna(entry.get("fill", np.nan)).to_numpy() - entry["centre"]) / entry["scale"]
    return warped(u, entry["warp"]) if entry["warp"] else u


def log_likelihood(model, x, y):
    """Under the weights of the model's `check`."""
    network, about, h = model["network"], model["likelihood"], x
    scales = {
        name: np.array(one.get("value") or one["posterior_median"])
        for name, one in model["scales"].items()
        if name != "about"
    }
    for index, layer in enumerate(network["layers"]):
        is_last, o = layer is network["layers"][-1], np.arange(layer["outputs"])
        sd = scales["weight_scale"][layer["scale_index"]] / np.sqrt(layer["fan_in"])
        h = np.hstack([h, x]) if is_last and network["skip"] else h
        h = h @ (np.cos(1 + o[:, None] + 2 * np.arange(layer["inputs"])) * sd).T
        h += np.sin(1 + o) * scales["bias_scale"][index]
        h = h if is_last else h / (1 + np.exp(-h))
    sigma, f0 = scales.get("noise"), h[:, 0]
    for term, ratio in zip(about.get("noise_terms", ()), scales.get("noise_ratios", ()), strict=True):
        value = (
            term["height"] * np.tanh(term["slope"] * (x[:, term["feature"]] - term["place"])) - term["level"]
        )
        sigma = about["noise_floor"] + (sigma - about["noise_floor"]) * ratio**value
    match about["name"]:
        case "categorical":
            return log_softmax(h, axis=1)[np.arange(len(y)), y]
        case "student-t":
            return stats.t.logpdf(y, scales["likelihood_df"], f0, sigma)
        case "hurdle":
            p = expit(scales["hurdle_scale"] * h[:, 1])
            return np.where(
                np.isclose(y, about["offset"]), np.log1p(-p), np.log(p) + stats.norm.logpdf(y, f0, sigma)
            )
        case "negative-binomial":
            r = 100 * np.logaddexp(0, f0 - np.log(100))
            d = scales["dispersion"] * scales["dispersion_ratio"] ** np.log(r.clip(0.01, 100))
            return stats.nbinom.logpmf(y, d**-2, 1 / (1 + d**2 * r * np.exp(about["offset"])))
    return stats.norm.logpdf(y, f0, sigma)


def table(kind):
    rows, rng = mixed_table(200), np.random.default_rng(1)
    response, noise = rows.response, rng.normal(size=200)
    targets = {
        "warped": np.exp(1.5 * response),
        "uneven": response + noise * (0.05 + rows.dose**2 / 8),
        "student-t": response + 8 * noise * (rows.index % 15 == 0),
        "hurdle": np.exp(response) * (noise > -0.3),
        "negative-binomial": rng.poisson(np.exp(response + noise / 2)),
        "categorical": pd.cut(response, 3, labels=["=low", "middle", "high"]).astype(str),
    }
    return rows.assign(response=targets[kind], age=np.exp(rows.age / 6).round(2))


@pytest.fixture
def guess(monkeypatch):
    """A backend that takes no time, since an export needs no more of a fit than some medians."""
    monkeypatch.setitem(registry.BACKENDS, "guess", None)
    ppl.register_backend("guess", lambda log_density, start, key: np.add.outer([0.1, 0.3], start(key)))
    return "guess"


@pytest.mark.parametrize(
    "kind",
    slow_but(
        ["warped", "uneven", "categorical"],
        ["warped", "uneven", "student-t", "hurdle", "negative-binomial", "categorical"],
    ),
)
def test_the_three_files_give_the_models_rows_probes_and_likelihood(kind, guess, tmp_path):
    run = ppl.fit(rows := table(kind), "response", inference=guess)
    ppl.export(run, tmp_path)
    model = json.loads((tmp_path / "model.json").read_text(encoding="utf-8"))
    train, probes = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("train", "probes"))
    expected = {"warped": "warps" in model, "uneven": "noise_terms" in model["likelihood"]}
    assert expected.get(kind, kind == model["likelihood"]["name"])
    pd.testing.assert_frame_equal(train.iloc[:, :3], rows.iloc[:, :3], check_exact=True)

    x, at = (
        np.column_stack([encoded(part, entry) for entry in model["features"]["entries"]])
        for part in (train, probes)
    )
    y = encoded(train, model["targets"][0])
    for found, held in zip((x, y, at), (*run.preprocessor.training, run.diagnostics.probes.x), strict=True):
        np.testing.assert_allclose(found, held, atol=1e-6)
    assert log_likelihood(model, x, y).sum() == pytest.approx(model["check"]["log_likelihood"], rel=1e-5)


def test_an_export_replaces_an_earlier_one_and_nothing_else(tmp_path):
    first, second = (ppl.fit(sine_table(20, seed), "y", model=QUICK, inference="nngp") for seed in (0, 1))
    for run in (first, second):
        ppl.export(run, tmp_path)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "train.csv"), sine_table(20, 1), atol=1e-7)
    (tmp_path / "train.csv").write_text("x,y\n1,2\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ppl.InputError, match=r"train\.csv exists.*would be lost"):
        ppl.export(first, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_run_without_its_rows_is_refused(guess, tmp_path):
    ppl.fit(sine_table(20), "y", model=QUICK, inference=guess).save(tmp_path / "a.nc", training_rows=False)
    with pytest.raises(ppl.InputError, match="without its training rows"):
        ppl.export(tmp_path / "a.nc", tmp_path / "problem")
    assert not (tmp_path / "problem").exists()
