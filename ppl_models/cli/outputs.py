"""Writing the command's results: tables, fields and pictures."""

import filecmp
import io
import logging
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppl_models.errors import InputError
from ppl_models.files import (
    Kind,
    check_output,
    exclusive,
    is_netcdf,
    marked_kind,
    netcdf_kind,
    replacing,
    save_netcdf,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppl_models.data.settings import DataSettings

_MARK = "drawn by ppl-models"
_PICTURE = marked_kind("a plot", _MARK.encode())
_PREDICTED_FIELD = netcdf_kind("a predicted field", "source", "ppl-models, ")
_EXTRA = re.compile(r"(.*_)?(draw_\d+|p_dry|p_zero)")
_EXAMPLE_MARK = "an example of ppl-models"
_EXAMPLE_SEEDS = 10  # An example table bears no mark, so it is known by being that of one of the first seeds.

logger = logging.getLogger(__name__)


def check_result(out: str | None, kind: Kind, is_field: bool, inputs: Iterable[object] = ()) -> None:
    """Before any work. Only a field can go to a netCDF file."""
    from ppl_models.data.io.spreadsheets import SPREADSHEETS
    from ppl_models.data.io.table_files import PARQUET

    if out is None:
        return
    if Path(out).suffix.lower() in (*PARQUET, *SPREADSHEETS, ".npz", ".zip", ".zarr"):
        raise InputError(
            f"Results are written as text, so not to {out}. Give a name that ends in .csv or .tsv."
        )
    check_output(out, kind, inputs)
    if is_netcdf(out) and not is_field:
        raise InputError(
            f"The result is a table, and {out} names a netCDF file. Give a name that ends in .csv."
        )


def predictions_kind(out: str | None, on_grid: bool, *, scored: bool = False) -> Kind:
    """A table of them ends in our columns. One to which someone has added their own is no longer ours.

    Suggestions are predictions that are `scored`.
    """
    from ppl_models.data.io.csv_output import table_kind
    from ppl_models.data.query import SUMMARIES

    endings = [SUMMARIES, *([[name for name in SUMMARIES if not name.startswith("sd_")]] if on_grid else [])]

    def is_ours(names: list[str], first: list[str]) -> bool:
        if scored and names[-1] != "score":
            return False
        names = list(dropwhile(_EXTRA.fullmatch, reversed(names[: len(names) - scored])))[::-1]
        others = list(dropwhile(lambda name: name.startswith(("p_", "lower_", "upper_")), reversed(names)))
        if others[:1] == ["label"]:
            cells = list(zip(names, first, strict=False))[len(others) :]
            return _add_up_to_one([cell for name, cell in cells if name.startswith("p_")])
        return any(
            names[-len(ending) :] == [names[-1].removesuffix("upper") + name for name in ending]
            for ending in endings
            if names
        )

    name = f"a table of {'suggestions' if scored else 'predictions'}"
    return _PREDICTED_FIELD if is_netcdf(out) else table_kind(name, is_ours)


def _add_up_to_one(cells: list[str]) -> bool:
    try:
        return abs(sum(float(cell.replace(",", ".")) for cell in cells) - 1) < 1e-4
    except ValueError:
        return False


def write_example(name: str, seed: int, out: str | None) -> None:
    from ppl_models.data.datasets.examples import example
    from ppl_models.data.io.netcdf import is_gridded

    def is_example(path: Path) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            for tried in dict.fromkeys((seed, *range(_EXAMPLE_SEEDS))):
                write_result(
                    [example(name, seed=tried)], str(again := Path(folder, f"{tried}{path.suffix}")), kind
                )
                if filecmp.cmp(again, path, shallow=False):
                    return True
        return False

    data = example(name, seed=seed)
    kind = (
        netcdf_kind("an example", "source", _EXAMPLE_MARK)
        if is_netcdf(out)
        else Kind("this example", is_example)
    )
    check_result(out, kind, is_gridded(data))
    write_result([data.assign_attrs(source=_EXAMPLE_MARK) if is_netcdf(out) else data], out, kind)


def write_result(
    parts: Iterable[Any], out: str | None, kind: Kind, settings: "DataSettings | None" = None
) -> None:
    """A field goes to a netCDF file if one is named, and is otherwise a table of its cells."""
    import xarray as xr

    from ppl_models.data.io.csv_output import save_table, write_table
    from ppl_models.data.settings import DataSettings

    tables = (_cells(part) if isinstance(part, xr.Dataset) else part for part in parts)
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A table is data, so it loses no letter to a code page.
            sys.stdout.reconfigure(encoding="utf-8")
        write_table(tables, sys.stdout, settings or DataSettings())
        return
    with exclusive(out):
        if is_netcdf(out):
            save_netcdf(next(iter(parts)), out, kind)
        else:
            save_table(tables, out, kind, settings or DataSettings())


def _cells(field: Any) -> Any:
    for name in [name for name, array in field.data_vars.items() if "draw" in array.dims]:
        draws = {f"{name[:-1]}_{index}": draw for index, draw in enumerate(field[name])}
        field = field.drop_vars(name).assign(draws)
    dims = max((array.dims for array in field.data_vars.values()), key=len)
    return field.reset_coords(drop=True).to_dataframe(dims).reset_index()


@contextmanager
def picture(out: str, inputs: Iterable[object]) -> Iterator[Callable[["Figure"], None]]:
    if (suffix := Path(out).suffix.lower()) not in (".png", ".pdf", ".svg"):
        raise InputError(f"Cannot draw into {out}. Give a name that ends in .png, .pdf or .svg.")
    check_output(out, _PICTURE, inputs)
    metadata = {"Software" if suffix == ".png" else "Creator": _MARK}
    with replacing(out, _PICTURE) as temporary:
        yield lambda figure: figure.savefig(temporary, dpi=130, metadata=metadata)
    logger.info("The plot is %s", out)
