"""What this package raises and warns with."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data, a setting or a path cannot be used. The message names the cause and the remedy."""


class FitError(RuntimeError):
    """A fit broke down numerically and left no posterior worth keeping."""


class DataWarning(UserWarning):
    """The data were usable, but not wholly as given."""


class ConvergenceWarning(UserWarning):
    """A run has not converged, so its uncertainty may be wrong."""


OUT_OF_MEMORY = "Out of memory. Give fewer rows, keep fewer draws, or take a smaller model."


def is_out_of_memory(error: BaseException) -> bool:
    """XLA reports it as a RuntimeError, in the words of whichever allocator failed."""
    marks = ("RESOURCE_EXHAUSTED", "Out of memory", "bad_alloc", "Cannot allocate memory")
    is_from_xla = isinstance(error, RuntimeError) and any(mark in str(error) for mark in marks)
    return isinstance(error, MemoryError) or is_from_xla


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that `word` is most likely a slip for."""
    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[get_close_matches(word.lower(), by_lower, n=1, cutoff=0)[0]]


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names quoted for a message, cut short if there are many."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
