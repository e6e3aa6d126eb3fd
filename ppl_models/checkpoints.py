"""A fit's progress on disk, so that one that was cut off goes on to the very same numbers.

Each long loop saves its whole state under a name after every stretch of work, and starts from the state under
that name if there is one. A state is a pytree of arrays, plain values, NumPy generators and `GrowingList`s.
"""

import copy
import hashlib
import io
import json
import logging
import sqlite3
import time
import warnings
from collections.abc import Iterator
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
# A state's part 0 is its leaves as JSON, which refer by number to the other parts: one for each array.
_TABLE = (
    "CREATE TABLE IF NOT EXISTS states (fit, name, part, digest, seconds, data, UNIQUE (fit, name, part))"
)


def _is_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(72)[68:] == _APPLICATION.to_bytes(4)  # where SQLite keeps a file's application


CHECKPOINT_FILE = Kind("a checkpoint", _is_checkpoint)
State = TypeVar("State")
logger = logging.getLogger(__name__)
_current: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)


class GrowingList(list[Any]):
    """A list in a state that may have any length, such as the draws so far.

    Its items are NumPy arrays and numbers, or lists and dicts of them. An array must not change once it is in
    the list, because it is written only once, however often the state is saved.
    """


class Checkpoint:
    """The named states of one `fit`, in an SQLite file that may hold others. With no path it keeps none.

    Attributes:
        earlier_seconds: What the fit had taken when it was cut off.
    """

    def __init__(self, path: PathLike | None, fit: str, identity: object) -> None:
        self.path, self.fit = None if path is None else as_path(path), fit
        described = json.dumps([identity, version("ppl-models"), jax.__version__], default=repr)
        self._digest = hashlib.sha256(described.encode()).hexdigest()[:16]
        self._start = self._written_at = time.perf_counter()
        self._unwritten: dict[str, list[Any]] = {}
        self._written: dict[str, dict[int, Any]] = {}  # Holding the arrays keeps their ids unique.
        self._uses: dict[str, int] = {}
        self.earlier_seconds = self._open(self.path) if self.path and self.path.exists() else 0.0

    def restore(self, name: str, like: State) -> State:
        """The state last saved under `name`, as a tree of the structure of `like`; or else `like` itself.

        A name belongs to the first loop that asks for it. Any other loop of that name is not checkpointed.
        """
        self._uses[name] = self._uses.get(name, 0) + 1
        if not (self.path and self.earlier_seconds) or self._uses[name] > 1:
            return like
        with _database(self.path) as database:
            query = "SELECT part, data FROM states WHERE fit = ? AND name = ?"
            if not (parts := dict(database.execute(query, (self.fit, name)))):
                return like

        def array(value: dict[str, Any]) -> Any:
            return np.load(io.BytesIO(parts[value["__part__"]])) if "__part__" in value else value

        leaves, structure = jax.tree.flatten(like)
        pairs = zip(json.loads(parts[0], object_hook=array), leaves, strict=True)
        return jax.tree.unflatten(structure, [_revived(saved, leaf) for saved, leaf in pairs])

    def save(self, name: str, state: object) -> None:
        """Replace the state under `name`. It reaches the disk with the next write."""
        if self.path and self._uses.get(name, 0) <= 1:
            self._unwritten[name] = [_snapshot(leaf) for leaf in jax.tree.leaves(state)]
            if time.perf_counter() > self._written_at + _WAIT:
                self._write()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Within this block, this module's `restore` and `save` use this checkpoint. Leaving it writes."""
        if self.earlier_seconds:
            logger.info("Going on from %s, which holds %.0f s of work.", self.path, self.earlier_seconds)
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._write()

    def _open(self, path: Path) -> float:
        """Drop any states that came from other data or settings. Returns the seconds that the rest took."""
        try:
            with _database(path) as database:
                query = "DELETE FROM states WHERE fit = ? AND digest != ?"
                if database.execute(query, (self.fit, self._digest)).rowcount:
                    message = f"{path} is from other data or settings, so {self.fit} starts afresh."
                    warnings.warn(message, stacklevel=2)
                query = "SELECT ifnull(max(seconds), 0) FROM states WHERE fit = ?"
                return database.execute(query, (self.fit,)).fetchone()[0]
        except sqlite3.Error as error:
            raise InputError(
                f"{path} exists, and is not a checkpoint that can be used ({error}). Move or delete it."
            ) from None

    def _write(self) -> None:
        """In one transaction, so that a fit that is killed meanwhile keeps its earlier states."""
        if not (self.path and self._unwritten):
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with _database(self.path) as database:
                written = {name: self._write_state(database, name) for name in self._unwritten}
            self._written = written
        except (sqlite3.Error, OSError, OverflowError) as error:
            warnings.warn(f"Cannot write {self.path} ({error}). The fit goes on without it.", stacklevel=2)
            self.path = None
        self._unwritten, self._written_at = {}, time.perf_counter()

    def _write_state(self, database: sqlite3.Connection, name: str) -> dict[int, Any]:
        """Add the arrays that are new, and drop those that are gone. Returns the state's arrays by id."""
        arrays: dict[int, Any] = {}

        def reference(array: Any) -> dict[str, int]:
            arrays[id(array)] = array
            return {"__part__": id(array)}

        leaves = json.dumps(self._unwritten[name], default=reference)
        where, key = "FROM states WHERE fit = ? AND name = ?", (self.fit, name)
        stored = {part for (part,) in database.execute(f"SELECT part {where}", key)}
        unchanged = stored & arrays.keys() & self._written.pop(name, {}).keys()
        database.executemany(f"DELETE {where} AND part = ?", [(*key, part) for part in stored - unchanged])
        parts = {0: leaves} | {part: _as_bytes(arrays[part]) for part in arrays.keys() - unchanged}
        seconds = self.earlier_seconds + time.perf_counter() - self._start
        rows = [(*key, part, self._digest, seconds, data) for part, data in parts.items()]
        database.executemany("INSERT INTO states VALUES (?, ?, ?, ?, ?, ?)", rows)
        return arrays


def restore(name: str, like: State) -> State:
    """`Checkpoint.restore` on the checkpoint that is being kept, if there is one."""
    return checkpoint.restore(name, like) if (checkpoint := _current.get()) else like


def save(name: str, state: object) -> None:
    """`Checkpoint.save` on the checkpoint that is being kept, if there is one."""
    if checkpoint := _current.get():
        checkpoint.save(name, state)


def strongly_typed(tree: State) -> State:
    """Without JAX's weak types, which storage loses, so that a resumed fit does the same arithmetic."""
    return jax.tree.map(
        lambda leaf: jax.device_put(np.asarray(leaf)) if getattr(leaf, "weak_type", False) else leaf, tree
    )


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on a file that is a checkpoint, or empty."""
    with closing(sqlite3.connect(path)) as database, database:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            if database.execute("PRAGMA page_count").fetchone()[0]:
                raise sqlite3.DatabaseError("it is another program's")
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
        database.execute(_TABLE)
        yield database


def _snapshot(leaf: Any) -> Any:
    """A leaf as it is now, whatever the fit does to it before the next write."""
    if isinstance(leaf, np.random.Generator):
        return leaf.bit_generator.state
    if isinstance(leaf, jax.Array):
        return jax.random.key_data(leaf) if _is_key(leaf) else leaf
    return copy.copy(leaf)


def _revived(saved: Any, like: Any) -> Any:
    """The inverse of `_snapshot`."""
    if isinstance(like, np.random.Generator):
        rng = copy.deepcopy(like)
        rng.bit_generator.state = saved
        return rng
    if isinstance(like, jax.Array):
        if _is_key(like):
            return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(like))
        return jax.device_put(saved)
    return GrowingList(saved) if isinstance(like, GrowingList) else saved


def _is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _as_bytes(array: Any) -> bytes:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()
