from typing import NamedTuple

import pytest

from ppl_models.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def ppl(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds rows.csv."""
    from support import mixed_table  # It imports the networks, which must wait for jaxtyping's import hook.

    monkeypatch.chdir(tmp_path)
    mixed_table().to_csv("rows.csv", index=False)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
