"""A fit that is cut off anywhere goes on to the very same numbers, and repeats no work."""

import sqlite3
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import QUICK, sine_table, slow_but

import ppl_models as ppl
from ppl_models.checkpoints import Checkpoint, GrowingList

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")

ROWS = sine_table(30)
BUDGETS = {
    "auto": {"max_evaluations": 3000, "draws": 100},
    "nuts": {"warmup": 60, "draws": 60, "max_tree_depth": 4},
    "mclmc": {"max_evaluations": 3000},
    "svi": {"max_steps": 8000},
    "sghmc": {"steps": 1000, "cycles": 4, "draws": 24},
    "laplace": {"max_steps": 5000, "draws": 50},
}
INFERRED = {"width": 5, "activation": "relu"}
PILOT = {"max_evaluations": 6000, "draws": 50, "fix_scales": True}
# Between them, these go through every stage that is checkpointed.
STAGES = {
    "thinned draws": ("auto", QUICK, {"max_evaluations": 8000, "draws": 50}),
    "a collapsed pilot": ("auto", INFERRED, PILOT),
    "a microcanonical pilot": ("auto", INFERRED | {"prior": "laplace"}, PILOT),
    "heavy tails": ("auto", INFERRED | {"likelihood": "student-t"}, {"max_evaluations": 4000, "draws": 50}),
    "unadjusted": ("mclmc", QUICK, {"adjusted": False}),
    "cycles": ("sghmc", QUICK, {}),
    "evidence and descent": ("laplace", INFERRED, {}),
}


@pytest.fixture
def saves(monkeypatch):
    """The `names` of the states saved so far. Ctrl-C follows when their count is one of `stops`."""
    save, log = Checkpoint.save, SimpleNamespace(names=[], stops=[4])

    def save_then_stop(self, name, state):
        save(self, name, state)
        log.names.append((self.fit, name))
        if len(log.names) in log.stops:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_stop)
    return log


def fit(inference, checkpoint=None, rows=ROWS, model=QUICK, **settings):
    settings = {f"inference.{inference}": BUDGETS[inference] | settings}
    return ppl.fit(rows, "y", model=model, inference=inference, settings=settings, checkpoint=checkpoint)


@pytest.mark.parametrize("inference", slow_but(["auto"], ["auto", "nuts", "mclmc", "svi"]))
def test_a_fit_goes_on(inference, saves, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(inference, tmp_path / "progress")
    resumed, once = fit(inference, tmp_path / "progress"), list(saves.names)
    np.testing.assert_array_equal(resumed.diagnostics.function, fit(inference).diagnostics.function)
    assert len(once) > 4
    assert saves.names == 2 * once


@pytest.mark.parametrize("case", slow_but(["thinned draws"], STAGES))
def test_a_fit_that_is_cut_off_after_every_stretch_gives_the_same_run(case, saves, tmp_path):
    (inference, model, settings), saves.stops = STAGES[case], []
    straight, once = fit(inference, model=model, **settings), list(saves.names)
    saves.stops = range(2 * len(once) + 1)
    for _ in once:
        with pytest.raises(KeyboardInterrupt):
            fit(inference, tmp_path / "progress", model=model, **settings)
    resumed = fit(inference, tmp_path / "progress", model=model, **settings)
    assert saves.names == 2 * once
    np.testing.assert_array_equal(resumed.diagnostics.function, straight.diagnostics.function)
    assert resumed.check().facts == straight.check().facts


def test_states_come_back_whole_by_name_in_any_order(tmp_path):
    rng, vector = np.random.default_rng(0), np.arange(3.0)
    with (checkpoint := Checkpoint(tmp_path / "progress", "fit", 0)).kept():
        checkpoint.save("first", {"key": jax.random.key(1), "rng": rng, "vector": vector})
        checkpoint.save("second", (np.inf, GrowingList([{"f": np.ones(2, "f")}, 7])))
        expected, vector[:] = rng.random(), 0
    checkpoint = Checkpoint(tmp_path / "progress", "fit", 0)
    limit, (draws, count) = checkpoint.restore("second", (0.0, GrowingList()))
    first = checkpoint.restore("first", {"key": jax.random.key(0), "rng": rng, "vector": vector})
    assert (limit, count, draws["f"].dtype) == (np.inf, 7, np.float32)
    assert (first["key"], first["rng"].random(), list(first["vector"])) == (
        jax.random.key(1),
        expected,
        [0, 1, 2],
    )
    assert checkpoint.restore("third", "like") == "like"


def test_a_second_loop_of_the_same_name_does_not_take_the_state_of_the_first(tmp_path):
    def two_loops():
        with (checkpoint := Checkpoint(tmp_path / "progress", "fit", 0)).kept():
            for result in (1, 2):
                yield checkpoint.restore("loop", 0)
                checkpoint.save("loop", result)

    assert [list(two_loops()) for _ in range(3)] == [[0, 0], [1, 0], [1, 0]]


def test_draws_are_written_once_and_removed_when_they_are_dropped(tmp_path, monkeypatch):
    written, save = [], np.save
    monkeypatch.setattr(
        np, "save", lambda file, array, **given: written.append(1) or save(file, array, **given)
    )
    checkpoint, draws = Checkpoint(tmp_path / "progress", "fit", 0), []
    for stretch in range(30):
        draws = [*draws[-2:], np.full(10_000, stretch)]
        with checkpoint.kept():
            checkpoint.save("draws", GrowingList(draws))
    assert len(written) == 30
    assert (tmp_path / "progress").stat().st_size < 5 * draws[0].nbytes
    np.testing.assert_array_equal(
        Checkpoint(checkpoint.path, "fit", 0).restore("draws", GrowingList()), draws
    )


@pytest.mark.parametrize("inference", slow_but(["auto"], ["auto", "svi"]))
def test_other_rows_start_afresh(inference, tmp_path):
    fit(inference, tmp_path / "progress")
    with pytest.warns(UserWarning, match="starts afresh"):
        again = fit(inference, tmp_path / "progress", ROWS[::-1])
    np.testing.assert_array_equal(
        again.diagnostics.function, fit(inference, rows=ROWS[::-1]).diagnostics.function
    )


@pytest.mark.slow
def test_an_audit_goes_on_and_leaves_no_checkpoint(saves, tmp_path):
    def audit(out):
        settings = {"inference.reference": BUDGETS["auto"], "inference.svi": BUDGETS["svi"]}
        return ppl.audit(ROWS, "y", model=QUICK, inference="svi", settings=settings, out=out)

    with pytest.raises(KeyboardInterrupt):
        audit(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["audit.checkpoint"]
    resumed, once = audit(tmp_path), list(saves.names)
    assert resumed.to_frame().equals(audit(None).to_frame())
    assert saves.names == 2 * once
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reference.nc", "report.html", "svi.nc"]


def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_fit(tmp_path, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(sqlite3, "connect", full)
    with pytest.warns(UserWarning, match="goes on without"):
        np.testing.assert_array_equal(
            fit("svi", tmp_path / "progress").diagnostics.function, fit("svi").diagnostics.function
        )


def test_a_database_of_another_program_is_left_alone(tmp_path):
    (database := sqlite3.connect(path := tmp_path / "mine")).execute("CREATE TABLE entries (fit, digest)")
    database.close()
    before = path.read_bytes()
    with pytest.raises(ppl.InputError, match="not a checkpoint"):
        fit("svi", path)
    assert path.read_bytes() == before
