"""The arguments and flags that several verbs share."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
from typer import Context as Invocation


def _use_device(invocation: Invocation, name: str | None) -> str | None:
    """For the rest of the command."""
    if name is not None:
        if name.lower().startswith("cpu") and "jax" not in sys.modules:
            os.environ["JAX_PLATFORMS"] = "cpu"  # Or JAX would take a GPU's memory all the same.
        from ppl_models.devices import on_device

        invocation.with_resource(on_device(name))
    return name


RunFile = Annotated[Path, Argument(metavar="RUN", help="A run file.", show_default=False)]
Rows = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Excel or Parquet file, or an .npz file of images.",
        show_default=False,
    ),
]
DATA = "CSV, TSV, Excel, Parquet, .npz, netCDF or Zarr files. For a field, any may hold side inputs."
Data = Annotated[list[Path], Argument(metavar="DATA...", help=DATA, show_default=False)]
# An output is text, since a Path would drop the slash that shows a folder was meant.
Table = Annotated[str | None, Option(metavar="FILE", help="A CSV file to write; by default, stdout.")]
TARGET = Option(
    metavar="COL",
    help="The column or variable to predict, or A,B for several. Text means classes.",
    show_default=False,
)
Target = Annotated[str, TARGET]
Output = Annotated[str | None, Option("--target", metavar="NAME", help="One of several targets, or a class.")]
Inputs = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help="The columns to predict from; by default, all others, or for a neural process none.",
    ),
]
Model = Annotated[
    str | None, Option(metavar="NAME", help="By default bnn, or convcnp for a field or with --coords.")
]
Group = Annotated[
    str | None, Option(metavar="COL", help="A column whose rows share a subject, batch or site.")
]
Series = Annotated[
    str | None, Option(metavar="A,B", help="For a neural process, the columns that name a series.")
]
Coords = Annotated[
    str | None, Option(metavar="A,B", help="For a neural process, the columns that place a point.")
]
Context = Annotated[
    list[Path] | None,
    Option(metavar="DATA", help="For a neural process, what has been seen. Repeat it for several files."),
]
LatentInference = Annotated[
    str | None,
    Option("--inference", metavar="NAME", help="A backend to infer a latent with; by default, the encoder."),
]
Picture = Annotated[str, Option(metavar="FILE.png", help="A .png, .pdf or .svg file.", show_default=False)]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="Settings; --set and flags beat them.")]
Test = Annotated[Path | None, Option(metavar="DATA", help="Held-out rows to score on.")]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same numbers; by default, 0.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting; repeat it for more. See `ppl list`."),
]
Device = Annotated[
    str | None,
    Option(
        metavar="NAME",
        callback=_use_device,
        help="cpu; gpu or tpu for all of them; or some, as in gpu:0,1; by default, JAX's first.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
