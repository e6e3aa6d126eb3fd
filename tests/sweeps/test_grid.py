from pathlib import Path

import jax.numpy as jnp
import pytest
from support import sine_table

import ppl_models as ppl
from ppl_models import InputError
from ppl_models.sweeps.case import CaseHasher
from ppl_models.sweeps.grid import expand
from ppl_models.sweeps.placement import Resources, local_resources, shares

DATA = {"sine": {"rows": sine_table(), "target": "y"}}


def names(description, folder=Path()):
    return list(map(CaseHasher(None), expand({"data": DATA} | description, {}, folder)))


def test_every_combination_is_a_case_and_later_parts_win():
    description = {
        "data": DATA | {"quiet": DATA["sine"] | {"model": {"noise": 0.1}}},
        "models": {"wide": {"width": 200}, "usual": {}},
        "inference": ["svi", "laplace"],
        "seeds": [0, 1, 2],
        "grid": {"model": {"depth": [1, 2]}},
        "settings": {"model": {"width": 7, "noise": 0.5}, "inference.svi.draws": 10},
    }
    cases = expand(description, {"seed": 5}, Path())
    assert len(cases) == len(set(map(CaseHasher(None), cases))) == 16
    assert cases[-1].labels == {
        "data": "quiet",
        "model": "usual",
        "inference": "laplace",
        "seed": 5,
        "model.depth": 2,
    }
    assert cases[-1].settings == {
        "model.width": 7,
        "model.noise": 0.1,
        "model.depth": 2,
        "inference.name": "laplace",
        "seed": 5,
    }
    assert (cases[0].settings["model.width"], cases[0].settings["inference.svi.draws"]) == (200, 10)


def test_a_name_follows_what_decides_the_result_and_nothing_else(tmp_path):
    both = {"inference": ["svi", "laplace"]}
    svi, laplace = names(both)
    assert names(both | {"data": {"renamed": {"target": "y", "rows": sine_table()}}}) == [svi, laplace]
    changed = names(both | {"settings": {"inference.svi.draws": 10}})
    assert (changed[0] != svi, changed[1]) == (True, laplace)
    assert not {svi, laplace} & set(
        names(both | {"data": {"sine": {"rows": sine_table(seed=1), "target": "y"}}})
    )

    for name, seed in (("a.csv", 0), ("b.csv", 0), ("c.csv", 1)):
        sine_table(seed=seed).to_csv(tmp_path / name)
    a, b, c = names({"data": {key: {"rows": f"{key}.csv", "target": "y"} for key in "abc"}}, tmp_path)
    assert a == b != c


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"seed": [0]}, "Did you mean 'seeds'"),
        ({"data": "rows.csv"}, r"\[data.yacht\]"),
        ({"data": {"a": {"target": "y"}}}, "has no rows"),
        ({"data": {"a": {"rows": "absent.csv"}}}, "Cannot read absent.csv"),
        ({"data": {"a": DATA["sine"] | {"targets": "y"}}}, "unknown key 'targets'"),
        ({"grid": {"model.depth": 2}}, "list of values"),
        ({"grid": {"model.widht": [2]}}, "model.width"),
        ({"inference": ["sgv"]}, "Unknown inference method"),
        ({"models": ["convcnp"], "settings": {"train.step": 3}}, "train.steps"),
        ({"seeds": [-1]}, "seed cannot be"),
        ({"seeds": range(10**9)}, "limit is 100,000"),
    ],
)
def test_a_bad_description_is_refused(description, message):
    with pytest.raises(InputError, match=message):
        names(description)


def test_workers_divide_what_they_have_in_common():
    node, apart = Resources("a", (0, 1, 2, 3), ("0", "1")), Resources("a", (4, 5), ())
    assert shares({"x": node, "y": node, "z": apart, "w": node._replace(host="b")}) == {
        "x": Resources("a", (0, 1), ("0",)),
        "y": Resources("a", (2, 3), ("1",)),
        "z": apart,
        "w": Resources("b", (0, 1, 2, 3), ("0",)),
    }
    assert [share.cores for share in shares(dict.fromkeys("xyz", apart)).values()] == [(4,), (5,), (4,)]


def test_what_a_job_closes_over_is_part_of_the_name():
    def make(value):
        return lambda case: {"value": value}

    (case,) = expand({"data": DATA}, {}, Path())
    assert CaseHasher(make(1))(case) == CaseHasher(make(1))(case) != CaseHasher(make(2))(case)


def test_a_table_named_after_a_model_fits_that_model():
    data = {"visits": {"rows": ppl.example("visits"), "target": "marker", "coords": "day"}}
    models = {"cnp": {"train.steps": 5}, "long": {"train.steps": 9}}
    cases = expand({"data": data, "models": models}, {}, Path())
    assert [case.settings["model.name"] for case in cases] == ["cnp", "convcnp"]


def test_a_name_sees_every_value_of_an_array_and_a_jobs_defaults():
    rows = jnp.arange(2000.0).reshape(-1, 4)
    first, second = (
        names({"data": {"a": {"rows": array, "target": "x0"}}}) for array in (rows, rows.at[250, 2].set(0))
    )
    assert first != second
    (case,) = expand({"data": DATA}, {}, Path())
    jobs = [lambda case, *, scale=scale: {"scale": scale} for scale in (1, 2)]
    assert CaseHasher(jobs[0])(case) != CaseHasher(jobs[1])(case)


def test_gpus_that_jax_cannot_use_are_not_counted(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert local_resources.__wrapped__().gpus == ()
