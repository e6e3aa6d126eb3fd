"""What a fit says that it read, so that a misread column does not go unseen."""

from collections.abc import Iterable, Mapping

from ppl_models.data.columns.features import Categorical, Feature, Numeric
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.tables.encoding import Encoding
from ppl_models.errors import listing

_MOST_NAMED = 60  # columns of each type; more would fill the terminal


def summary(
    kept: int,
    read: int,
    target: Numbers | Classes,
    inputs: Iterable[Feature],
    dates: Iterable[str] = (),
    others: Mapping[str, Iterable[str]] | None = None,
) -> str:
    """The rows read and the columns by type. `others` lists further columns by their role."""
    kind = f"{len(target.outputs)} classes" if isinstance(target, Classes) else "numbers"
    groups = {f"target, {kind}": target.names}
    for column in inputs:
        groups.setdefault("dates" if column.name in dates else _kind(column), []).append(column.name)
    groups |= {role: list(names) for role, names in (others or {}).items()}
    lines = [f"  {kind}: {listing(names, _MOST_NAMED)}" for kind, names in groups.items() if names]
    return "\n".join([f"Read {read:,} rows, kept {kept:,} and dropped {read - kept:,}.", *lines])


def _kind(column: Feature) -> str:
    if isinstance(column, Numeric):
        return "numbers, some missing" if column.has_gaps else "numbers"
    if isinstance(column, Categorical):
        return f"{len(column.categories)} categories"
    return f"images of {' × '.join(map(str, column.shape))}"


def describe_warps(encoding: Encoding) -> str:
    """Which columns are warped, and within what bounds a target is kept. Empty if none is."""
    targets = encoding.target.columns if isinstance(encoding.target, Numbers) else ()
    warps = {one.name: one for one in (*targets, *encoding.inputs) if isinstance(one, Numeric) and one.warp}
    parts = [f"warps of {listing(warps, _MOST_NAMED)}"] if warps else []
    for name, column in warps.items():
        if column.warp and column.warp.is_bounded:
            top = f"to {column.scale:g}" if column.warp.high == 1 else "up"
            parts.append(f"{name!r} from 0 {top}")
    return "; ".join(parts)
