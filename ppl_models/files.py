"""Writing files so that a failure leaves what was there before."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ppl_models.errors import InputError

PathLike = str | os.PathLike[str]

_KINDS = (".csv", ".html", ".nc", ".npz", ".parquet", ".toml", ".xls", ".xlsx")
_NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")


def is_netcdf(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(_NETCDF)


def several(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ppl-models")


def check_output(path: PathLike, *, kind: str | None = None, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, a file that could not be written or whose loss cannot be meant.

    That is one of the inputs, or an existing file of another `kind`, as its suffix tells.
    """
    try:
        fault = _fault(Path(path), kind, [Path(own) for own in inputs if isinstance(own, str | os.PathLike)])
    except OSError as error:
        fault = f"cannot be written ({error.strerror})"
    if fault:
        raise InputError(f"The output {path} {fault}. Choose another output path.")


@contextmanager
def replacing(path: PathLike, *, kind: str | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds."""
    check_output(path, kind=kind)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{Path(path).suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
        temporary.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged."
        ) from None
    finally:
        temporary.unlink(missing_ok=True)


def save_netcdf(data: Any, path: PathLike) -> None:
    """Of an xarray Dataset or DataTree."""
    with replacing(path, kind=".nc") as temporary:
        try:
            data.to_netcdf(temporary, engine="netcdf4")
        except RuntimeError as error:
            raise OSError(errno.EIO, f"{error}, which is what a full disk gives") from None


def _fault(path: Path, kind: str | None, inputs: list[Path]) -> str | None:
    if any(
        path.resolve() == own.resolve() or (path.exists() and own.exists() and path.samefile(own))
        for own in inputs
    ):
        return "is also an input"
    if path.exists():
        if not path.is_file():
            return "is a folder" if path.is_dir() else "is not an ordinary file"
        if kind and path.suffix.lower() in set(_KINDS) - {kind}:
            return f"exists, and is not a {kind} file"
        if not os.access(path, os.W_OK):
            return "is read-only"
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir():
        return f"cannot be written: {folder} is a file, not a folder"
    tempfile.TemporaryFile(dir=folder).close()
    return None
