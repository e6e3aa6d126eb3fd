"""A fit that is cut off anywhere goes on to the very same numbers, and repeats no work."""

import sqlite3

import numpy as np
import pytest
from support import QUICK, sine_table, slow_but

import ppl_models as ppl
from ppl_models.checkpoints import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")

ROWS = sine_table(30)
BUDGETS = {
    "auto": {"max_evaluations": 3000, "draws": 100},
    "nuts": {"warmup": 60, "draws": 60, "max_tree_depth": 4},
    "mclmc": {"max_evaluations": 3000},
    "svi": {"max_steps": 8000},
}


@pytest.fixture
def writes(monkeypatch):
    """The entries written so far. The fourth is followed by Ctrl-C."""
    write, written = Checkpoint.write, []

    def write_then_stop(self, number, tree):
        write(self, number, tree)
        written.append((self.fit, number))
        if len(written) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", write_then_stop)
    return written


def fit(inference, checkpoint=None, rows=ROWS):
    settings = {f"inference.{inference}": BUDGETS[inference]}
    return ppl.fit(rows, "y", model=QUICK, inference=inference, settings=settings, checkpoint=checkpoint)


@pytest.mark.parametrize("inference", slow_but(["auto"], BUDGETS))
def test_a_fit_goes_on(inference, writes, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(inference, tmp_path / "progress")
    resumed = fit(inference, tmp_path / "progress")
    assert len(writes) == len(set(writes)) > 4
    np.testing.assert_array_equal(resumed.function, fit(inference).function)


@pytest.mark.parametrize("inference", slow_but(["auto"], ["auto", "svi"]))
def test_other_rows_start_afresh(inference, tmp_path):
    fit(inference, tmp_path / "progress")
    with pytest.warns(UserWarning, match="starts afresh"):
        again = fit(inference, tmp_path / "progress", ROWS[::-1])
    np.testing.assert_array_equal(again.function, fit(inference, rows=ROWS[::-1]).function)


@pytest.mark.slow
def test_an_audit_goes_on_and_leaves_no_checkpoint(writes, tmp_path):
    def audit(out):
        settings = {"inference.reference": BUDGETS["auto"], "inference.svi": BUDGETS["svi"]}
        return ppl.audit(ROWS, "y", model=QUICK, inference="svi", settings=settings, out=out)

    with pytest.raises(KeyboardInterrupt):
        audit(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["audit.checkpoint"]
    assert audit(tmp_path).to_frame().equals(audit(None).to_frame())
    assert len(writes) == len(set(writes))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reference.nc", "report.html", "svi.nc"]


def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_fit(tmp_path, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(sqlite3, "connect", full)
    with pytest.warns(UserWarning, match="goes on without"):
        np.testing.assert_array_equal(fit("svi", tmp_path / "progress").function, fit("svi").function)


def test_a_database_of_another_program_is_left_alone(tmp_path):
    (database := sqlite3.connect(path := tmp_path / "mine")).execute("CREATE TABLE entries (fit, digest)")
    database.close()
    before = path.read_bytes()
    with pytest.raises(ppl.InputError, match="not a checkpoint"):
        fit("svi", path)
    assert path.read_bytes() == before
