"""Each page's `sh` and `python` blocks run, in order, in an empty folder. Training is cut short."""

import ast
import inspect
import re
import shlex
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer.main

import ppl_models as ppl
from ppl_models.cli.main import app, main
from ppl_models.inference import registry
from ppl_models.runs.config import resolve
from ppl_models.sweeps.grid import expand

ROOT = Path(__file__).parents[1]
BLOCKS = {
    path.name: re.findall(r"^```(sh|python|toml)\n(.*?)^```", path.read_text(encoding="utf-8"), re.S | re.M)
    for path in sorted(ROOT.glob("docs/*.md"))
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_its_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ppl_models.runs.fit_process.default_steps", lambda *_: 20)
    monkeypatch.setitem(
        registry.BACKENDS, "metropolis", registry.BACKENDS["nngp"]
    )  # So that it is taken out.
    names = {"__name__": "__main__"}
    for kind, text in BLOCKS[page]:
        if kind == "python":
            exec(text, names)
        elif kind == "toml" and page == "sweeps.md":
            ppl.example().to_csv("gap.csv", index=False)
            assert len(expand(tomllib.loads(text), {}, tmp_path)) == 36
        elif kind == "toml":
            assert resolve(tomllib.loads(text)).labels
        for line in text.splitlines() if kind == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            with pytest.raises(SystemExit) as stop:
                main(arguments)
            assert (program, stop.value.code) == ("ppl", 0), line
    plt.close("all")


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_its_examples_use_names_and_flags_that_exist(page):
    verbs, settings = typer.main.get_command(app).commands, ppl.catalogue()["settings"]
    for kind, text in BLOCKS[page]:
        for call in ast.walk(ast.parse(text)) if kind == "python" else ():
            if (
                isinstance(call, ast.Call)
                and (name := ast.unparse(call.func)).startswith("ppl.")
                and name.count(".") == 1
            ):
                arguments = dict.fromkeys(keyword.arg for keyword in call.keywords if keyword.arg)
                inspect.signature(getattr(ppl, name[4:])).bind_partial(*call.args, **arguments)
        for line in text.splitlines() if kind == "sh" else ():
            _, verb, *arguments = shlex.split(line, comments=True)
            given = verbs[verb].make_context(verb, arguments).params
            assert {assignment.partition("=")[0] for assignment in given.get("assignments") or ()} <= set(
                settings
            )
