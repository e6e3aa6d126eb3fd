"""For MkDocs: the page of settings comes from the code, and `results/` joins the site."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import ppl_models as ppl

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    for path in sorted((ROOT / "results").rglob("*")):
        name = path.relative_to(ROOT)
        if path.suffix in (".md", ".png", ".csv") and len(name.parts) <= 3 + (name.parts[1] == "gpu"):
            files.append(File.generated(config, name.as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "settings.md":
        return markdown + settings()
    return markdown.replace("](../results/", "](results/").replace("](../docs/", "](../")


def settings() -> str:
    lines, entries = [], ppl.catalogue()["settings"]
    for group, keys in groupby(sorted(entries, key=_group), _group):
        lines += ["", f"## {group}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for key in keys:
            default = "" if (value := entries[key]["default"]) is None else f"`{json.dumps(value)}`"
            lines.append(f"| `{key}` | {default} | {entries[key]['meaning']} |")
    return "\n".join(lines)


def _group(key: str) -> str:
    return key.rpartition(".")[0] or key
