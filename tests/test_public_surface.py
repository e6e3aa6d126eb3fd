"""`public_surface.txt` lists what the manual shows, on which programs may rely.

Run this file to add what is new. A line goes only with an upgrade step in `CHANGELOG.md`.
"""

import dataclasses
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import typer.main

import ppl_models as ppl
from ppl_models.cli.main import app

LISTED = Path(__file__).with_name("public_surface.txt")
DOCS = Path(__file__).parents[1] / "docs"
PAGES = "\n".join(path.read_text(encoding="utf-8") for path in DOCS.glob("*.md"))
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", PAGES, re.S))


def arguments(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
        if parameter.name != "self":
            yield f"{name}({parameter.name}{'' if parameter.default is parameter.empty else '=…'}{position})"


def members(kind, chosen):
    """Those that the page of the API shows or describes, and those that another page's code uses."""
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    ours = [base for base in kind.__mro__ if base.__module__.startswith("ppl_models")]
    described = re.findall(r"`(\w+)`|^ +(\w+):", " ".join(base.__doc__ or "" for base in ours), re.M)
    for name in {*fields, *(name for base in ours for name in vars(base))}:
        member, title = getattr(kind, name, None), f"{kind.__name__}.{name}"
        is_method = inspect.ismethod(member) or inspect.isfunction(member)
        has_docstring = (is_method or isinstance(member, property)) and member.__doc__
        is_shown = (name in chosen if chosen else has_docstring) or any(name in found for found in described)
        is_used = re.search(rf"\.{name}\(" if is_method else rf"\w\.{name}\b|`{name}`", CODE)
        if not name.startswith(("_", "set_")) and (is_shown or is_used):
            yield from arguments(title, member) if is_method else [title]


def surface():
    for path, chosen in re.findall(r"^::: (\S+)(?:\n.*\n +members: \[(.*)\])?", PAGES, re.M):
        shown, name, chosen = pkgutil.resolve_name(path), path.rpartition(".")[2], re.findall(r"\w+", chosen)
        is_made_by_users = name.startswith(("BNN", "MeanField", "Dropout")) or name == "Process"
        if inspect.ismodule(shown):
            yield from (name for name in chosen if name in ppl.__all__)
        elif inspect.isfunction(shown) or is_made_by_users:
            yield from arguments(name, shown)
        elif name in ppl.__all__:
            yield name
        yield from members(shown, chosen) if inspect.isclass(shown) else ()
    words = {word.partition("=")[0] for word in re.split(r"[\s`\[\]]", CODE)}
    for verb, command in typer.main.get_command(app).commands.items():
        flags = [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
        yield from (f"ppl {verb} {flag}" for flag in flags if flag.startswith("-") and flag in words)
    yield from (f"{part}: {name}" for part, names in ppl.catalogue().items() for name in names)


def test_nothing_comes_or_goes_by_accident():
    listed, found = set(LISTED.read_text(encoding="utf-8").splitlines()), set(surface())
    assert not listed - found, "these have gone, and programs that use them would break"
    assert set(ppl.__all__) <= found, "the page of the API lacks these"
    assert not found - listed, "these are new; if they are meant to stay, run this file to list them"


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "ppl_models", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Fit one model" in done.stdout
    assert not {"jax", "numpy", "pandas"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


if __name__ == "__main__":
    lines = {*surface(), *LISTED.read_text(encoding="utf-8").splitlines()}
    LISTED.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
