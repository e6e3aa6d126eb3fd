"""Writing files so that nothing is lost: not to a failure, to another writer or to a slip in a path."""

import errno
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from ppl_models.errors import InputError

PathLike = str | os.PathLike[str]

_NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
_PARTIAL = re.compile(r"(\.[0-9a-f]{12}\.partial)(\.[^.]*)?")


class Kind(NamedTuple):
    """A kind of output: what a message calls it, and whether a file is one that this package wrote."""

    name: str
    recognises: Callable[[Path], bool]


def netcdf_kind(name: str, attribute: str, start: str) -> Kind:
    """The kind of netCDF file with a global `attribute` that has this `start`."""

    def recognises(path: Path) -> bool:
        import netCDF4

        with suppress(OSError), netCDF4.Dataset(path.absolute()) as file:
            return str(getattr(file, attribute, "")).startswith(start)
        return False

    return Kind(name, recognises)


def marked_kind(name: str, mark: bytes) -> Kind:
    """The kind of file that holds the regular expression `mark`, and is no larger than a report."""
    return Kind(name, lambda path: path.stat().st_size < 2**28 and bool(re.search(mark, path.read_bytes())))


def as_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def is_netcdf(source: object) -> bool:
    return is_path(source) and os.fspath(source).lower().endswith(_NETCDF)


def several(given: Any) -> list[Any]:
    """A list, from an argument that may be None, one item or several."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ppl-models")


def check_output(path: PathLike, kind: Kind | None, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, a file that could not be written or whose loss cannot be meant.

    That is one of the `inputs`, or an existing file that is not of this `kind`. Without a kind, the caller
    owns the name. With one, the folder is also cleared of what killed writers left.
    """
    try:
        fault = _fault(path, kind, [as_path(source) for source in inputs if is_path(source)])
    except OSError as error:
        fault = f"cannot be written ({error.strerror})"
    if fault:
        raise InputError(f"The output {path} {fault}. Choose another output path.")
    if kind:
        _remove_partial_files(as_path(path).resolve().parent)


@contextmanager
def replacing(path: PathLike, kind: Kind | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds."""
    check_output(path, kind)
    target, stem = as_path(path).resolve(), f".{uuid.uuid4().hex[:12]}.partial"
    temporary = target.with_name(stem + Path(path).suffix)
    try:
        with _locked(target.with_name(f"{stem}-lock")):
            try:
                yield temporary
                with temporary.open("rb+") as file:
                    os.fsync(file.fileno())  # Some file systems report a full disk only now.
                temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged."
        ) from None


@contextmanager
def exclusive(path: PathLike | None) -> Iterator[None]:
    """Refuse to start work on an output while another command or thread is at work on it."""
    with ExitStack() as stack:
        if path is not None:
            target = as_path(path).resolve()
            try:
                stack.enter_context(_locked(target.with_name(f".{target.name[:200]}.lock")))
            except TimeoutError:
                raise InputError(
                    f"Another command is still writing {path}. Wait for it, or choose another output path."
                ) from None
        yield


def save_netcdf(data: Any, path: PathLike, kind: Kind) -> None:
    """Write an xarray Dataset or DataTree."""
    with replacing(path, kind) as temporary:
        try:
            data.to_netcdf(temporary, engine="netcdf4")
        except RuntimeError as error:
            raise OSError(errno.EIO, f"{error}, which is what a full disk gives") from None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system frees the lock if its holder is killed. Folders made for it go again if they stay empty."""
    from filelock import FileLock

    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, blocking=False)
    lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _remove_partial_files(folder: Path) -> None:
    with suppress(OSError):
        for found in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
            with suppress(OSError), _locked(folder / f"{found[1]}-lock"):  # A live writer holds it.
                (folder / found[0]).unlink()


def _fault(given: PathLike, kind: Kind | None, inputs: list[Path]) -> str | None:
    """Why a path cannot be an output, as the end of a sentence."""
    path = as_path(given)
    if os.path.basename(given) in ("", ".", "..") or path.is_dir():
        return "is a folder, and a file's name is needed"
    for other in inputs:
        if other.resolve() == path.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            return "is also an input"
    if path.exists():
        if not path.is_file():
            return "is not an ordinary file"
        if kind and path.stat().st_size and not kind.recognises(path):
            return f"exists, and is not {kind.name} that ppl-models wrote, so it would be lost"
        if not os.access(path, os.W_OK):
            return "is read-only"
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir():
        return f"cannot be written: {folder} is a file, not a folder"
    tempfile.TemporaryFile(dir=folder).close()
    return None
