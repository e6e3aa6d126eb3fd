"""Progress bars on stderr. They show on a terminal only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_bars: list[Progress] = []  # the one display, while there is one; fits that run side by side share it


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Yield `update(completed, note="")`. For work that may stop early, `total` is its cap."""
    if not _bars:
        _bars.append(_display())
        _bars[0].start()
    bar = _bars[0]
    task = bar.add_task(title, total=total, note="")
    try:
        yield lambda completed, note="": bar.update(task, completed=completed, note=note)
    finally:
        bar.remove_task(task)
        if not bar.tasks:
            _bars.pop().stop()


def _display() -> Progress:
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    return Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )
