import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl_models import InputError, catalogue
from ppl_models.models.settings import ModelSettings
from ppl_models.runs.config import resolve
from ppl_models.settings import parse_assignments


def test_arguments_beat_settings_which_beat_the_file(tmp_path):
    (path := tmp_path / "run.toml").write_text("seed = 1\n[model]\ndepth = 3\nwidth = 3\nnoise = 3\n")
    config = resolve(path, {"model.width": 2, "model.noise": 2, "seed": 2}, model={"noise": 1}, seed=5)
    assert (config.model.depth, config.model.width, config.model.noise, config.seed) == (3, 2, 1, 5)


def test_a_resolved_config_resolves_to_itself():
    settings = {"inference.slow": {"backend": "svi", "learning_rate": 1e-3}, "model.bias_scale": [1, 2]}
    config = resolve(settings=settings, inference="slow", seed=7)
    stored = json.loads(json.dumps(config.stored(config.method("slow"))))
    assert resolve(stored) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.widht": 3}, "model.width"),
        ({"modle.depth": 3}, "model.depth"),
        ({"inference.svi.max_step": 3}, "inference.svi.max_steps"),
        ({"inference.name": "nut"}, "'nuts'"),
        ({"inference.name": "slwo", "inference.slow.backend": "svi"}, "'slow'"),
        ({"model.depth": -1}, "model.depth"),
        ({"model.depth": True}, "model.depth"),
        ({"model.noise": float("nan")}, "model.noise"),
        ({"model.activation": "sine"}, "relu"),
        ({"inference.a/b.backend": "svi"}, "file name"),
        ({"seed": -1}, "seed"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named_with_its_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(settings=settings)


def test_every_listed_default_is_accepted():
    defaults = {key: entry["default"] for key, entry in catalogue()["settings"].items()}
    of_networks = {f"model.{name}" for name in ModelSettings.model_fields}
    settings = {
        key: value
        for key, value in defaults.items()
        if key in of_networks or key.startswith(("seed", "data.")) or key.count(".") > 1
    }
    assert resolve(settings=settings).model == resolve().model


@given(st.integers(-(10**9), 10**9) | st.floats(allow_nan=False, allow_infinity=False) | st.booleans())
def test_an_assignment_takes_toml_values(value):
    assert parse_assignments([f"a.b={json.dumps(value)}", f"c = [{json.dumps(value)}]"]) == {
        "a.b": value,
        "c": [value],
    }


def test_an_assignment_takes_a_bare_word():
    assert parse_assignments(["model.activation=tanh", "data.separator=;"]) == {
        "model.activation": "tanh",
        "data.separator": ";",
    }
