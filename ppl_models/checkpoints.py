"""A fit's progress on disk, so that one that was cut off goes on to the very same numbers.

Training stores its latest state. Samplers and optimisers store no state: all that they do follows from the
seed and from the results of a few compiled calls, so those are stored, and handed back in order.
"""

import hashlib
import io
import json
import logging
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from ppl_models.errors import InputError
from ppl_models.files import Kind, PathLike, as_path

_APPLICATION = int.from_bytes(b"PPLc")
_WAIT = 5  # seconds between writes, so that a quick fit makes only one
_TABLE = (
    "CREATE TABLE IF NOT EXISTS entries (fit, digest, number, seconds, arrays, PRIMARY KEY (fit, number))"
)


def _is_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(72)[68:] == _APPLICATION.to_bytes(4)  # where SQLite keeps a file's application


CHECKPOINT_FILE = Kind("a checkpoint", _is_checkpoint)

State = TypeVar("State")

logger = logging.getLogger(__name__)

_current: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)


class Checkpoint:
    """The numbered entries of one `fit`, in an SQLite file that may hold others. With no path it keeps none.

    Attributes:
        earlier_seconds: What the fit had taken when it was cut off.
    """

    def __init__(self, path: PathLike | None, fit: str, identity: object) -> None:
        self.path, self.fit, self.start = None if path is None else as_path(path), fit, time.perf_counter()
        described = json.dumps([identity, version("ppl-models"), jax.__version__], default=repr)
        self.digest = hashlib.sha256(described.encode()).hexdigest()[:16]
        self.calls, self.written_at, self.pending = 0, self.start, dict[int | str, bytes]()
        self.stored, self.earlier_seconds = self._survey() if self.path and self.path.exists() else (0, 0.0)

    def restore(self, name: str, like: State) -> State:
        """The state last saved under `name`, as a tree of the structure of `like`; or else `like` itself."""
        return self.read(name, like) if self.stored else like

    def save(self, name: str, state: object) -> None:
        """Replace the state under `name` with this tree of arrays."""
        self.write(name, state)

    def read(self, number: int | str, like: Any) -> Any:
        """An entry below `stored`, as a tree of the structure of `like`."""
        with self._database() as database:
            query = "SELECT arrays FROM entries WHERE fit = ? AND number = ?"
            (blob,) = database.execute(query, (self.fit, number)).fetchone()
        leaves, structure = jax.tree.flatten(like)
        with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
            pairs = zip(leaves, arrays.values(), strict=True)
            found = [jax.random.wrap_key_data(own) if _is_key(leaf) else own for leaf, own in pairs]
        return jax.tree.unflatten(structure, found)

    def write(self, number: int | str, tree: Any) -> None:
        if self.path:
            leaves = [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]
            np.savez(blob := io.BytesIO(), *leaves)
            self.pending[number] = blob.getvalue()
            if time.perf_counter() > self.written_at + _WAIT:
                self._flush()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Within this block, `remembered` calls are its entries."""
        if self.stored:
            logger.info("Going on from %s, which holds %.0f s of work.", self.path, self.earlier_seconds)
        token = _current.set(self if self.path else None)
        try:
            yield
        finally:
            _current.reset(token)
            self._flush()

    def _survey(self) -> tuple[int, float]:
        try:
            with self._database() as database:
                found = database.execute("PRAGMA application_id").fetchone()[0]
                if found != _APPLICATION and database.execute("PRAGMA page_count").fetchone()[0]:
                    raise sqlite3.DatabaseError("it is another program's")
                _prepare(database)
                own = (self.fit, self.digest)
                if database.execute("DELETE FROM entries WHERE fit = ? AND digest != ?", own).rowcount:
                    message = f"{self.path} is from other data or settings, so {self.fit} starts afresh."
                    warnings.warn(message, stacklevel=2)
                query = "SELECT count(*), ifnull(max(seconds), 0) FROM entries WHERE fit = ?"
                return database.execute(query, own[:1]).fetchone()
        except sqlite3.Error as error:
            raise InputError(
                f"{self.path} exists, and is not a checkpoint that can be used ({error}). Move or delete it."
            ) from None

    def _flush(self) -> None:
        if not (self.path and self.pending):
            return
        seconds = self.earlier_seconds + time.perf_counter() - self.start
        rows = [(self.fit, self.digest, number, seconds, blob) for number, blob in self.pending.items()]
        self.pending, self.written_at = {}, time.perf_counter()
        path, self.path = self.path, None  # After a write that fails or is cut short, none may leave a gap.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as database, database:
                _prepare(database)
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)
            self.path = path
        except (sqlite3.Error, OSError, OverflowError) as error:
            warnings.warn(f"Cannot write {path} ({error}). The fit goes on without it.", stacklevel=2)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(str(self.path))) as database, database:
            yield database


def remembered(compute: Callable[[], Any], shapes: Callable[[], Any]) -> Any:
    """The arrays that `compute` gives, from the fit's checkpoint if it got this far before."""
    if (checkpoint := _current.get()) is None:
        return strongly_typed(compute())
    number, checkpoint.calls = checkpoint.calls, checkpoint.calls + 1
    if number < checkpoint.stored:
        return jax.device_put(checkpoint.read(number, shapes()))
    checkpoint.write(number, result := strongly_typed(compute()))
    return result


def remembering(compiled: Any) -> Callable[..., Any]:
    """The same for each call of a `jit` function."""
    return lambda *given: remembered(lambda: compiled(*given), lambda: compiled.eval_shape(*given))


def _prepare(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA application_id = {_APPLICATION}")
    database.execute(_TABLE)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def strongly_typed(tree: Any) -> Any:
    """As it would be after storage, so that later arithmetic is the same, and compiles once."""
    return jax.tree.map(
        lambda own: jax.device_put(np.asarray(own)) if getattr(own, "weak_type", False) else own, tree
    )
