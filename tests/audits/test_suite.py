import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.audits.suite.storage import FOLDER, load_reference, save_reference
from ppl_models.diagnostics.convergence import Mixing, mixing_by_region

PATHS = sorted(FOLDER.glob("*.nc"))


def test_the_suite_is_small_and_spans_depths_inputs_and_classes():
    models = [load_reference(path).predictor.model for path in PATHS]
    assert len(PATHS) == 12
    assert sum(path.stat().st_size for path in PATHS) < 3e6
    assert {model.depth for model in models} == {1, 2, 3, 4}
    assert {1, 20} <= {model.inputs for model in models}
    assert {model.likelihood for model in models} == {"gaussian", "categorical"}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_stored_draws_have_an_ess_of_4000_and_their_two_runs_agree(path):
    found = load_reference(path).diagnostics
    mixing = Mixing.worst(list(mixing_by_region(found.function, found.probes.region).values()))
    assert mixing.converged
    assert mixing.ess_bulk >= 4000
    first, second = found.function.reshape(2, -1, *found.function.shape[2:])
    error = found.function.std(axis=(0, 1)) * np.sqrt(4 / mixing.ess_bulk)
    np.testing.assert_array_less(np.abs(first.mean(axis=0) - second.mean(axis=0)), 4 * error)


@pytest.mark.parametrize("name", ["gap-default", "three-classes"])
def test_storing_a_reference_keeps_its_moments(name, tmp_path):
    before = load_reference(FOLDER / f"{name}.nc")
    save_reference(before, tmp_path / "again.nc")
    after = load_reference(tmp_path / "again.nc")
    assert after.predictor.model == before.predictor.model
    assert ppl.compare(before, after).runs[0].distance < 0.01


def test_a_folder_of_answers_and_a_backend_are_scored_in_one_call(tmp_path):
    problems = ["noisy-curve", "moons"]
    assert list(ppl.benchmark(problems=problems, export=tmp_path).problems) == problems
    (tmp_path / "flat").mkdir()
    columns = {
        "noisy-curve": ["mean", "sd_function"],
        "moons": ["p_a", "p_b", "p_a_sd_function", "p_b_sd_function"],
    }
    for name in problems:
        probes = pd.read_csv(tmp_path / name / "probes.csv")
        probes.assign(**dict.fromkeys(columns[name], 0.5)).to_csv(
            tmp_path / "flat" / f"{name}.csv", index=False
        )
    result = ppl.benchmark(tmp_path / "flat", inference="nngp", problems=problems).to_dict()
    wide, flat = result["methods"]
    assert (wide["method"], wide["rank"], wide["problems"], flat["problems"]) == ("nngp", 1, 1, 2)
    assert wide["distance"] < 0.1 < 0.3 < flat["distance"] == result["runs"][0]["distance"]
    assert list(result["skipped"]) == ["moons"]
    with pytest.raises(ppl.InputError, match=r"0 files for the problem 'clusters'.*--problems"):
        ppl.benchmark(tmp_path / "flat")


def test_the_suites_models_cannot_be_changed_and_its_names_are_checked():
    with pytest.raises(ppl.InputError, match="are fixed"):
        ppl.benchmark(inference="svi", settings={"model.width": 3})
    with pytest.raises(ppl.InputError, match="no problem 'gaps'"):
        ppl.benchmark(problems="gaps")


@pytest.mark.slow
def test_a_new_exact_run_is_faithful_to_every_stored_reference():
    rows = ppl.benchmark(inference="auto", seed=1, settings={"inference.auto.ess": 1000}).to_frame()
    assert set(rows.verdict) == {"faithful"}
