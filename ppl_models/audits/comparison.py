"""What `compare` and `audit` return: measurements that can draw themselves and write their report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl_models.audits.measurements import Measurements
from ppl_models.files import PathLike, marked_kind, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILE = marked_kind("a report", rb"(?s)<title>Audit of .*ppl-models \S+ \xc2\xb7 seed \d")


@dataclass(frozen=True)
class Comparison(Measurements):
    """What `compare` and `audit` return. Matplotlib is imported only when something is drawn."""

    def plot(self) -> "Figure":
        """Draw the runs beside the reference.

        Returns:
            Each run's bands on a slice through the data's widest gap, and the sd ratio along it. For a neural
            process, its bands on a few series, or maps of its sd. Where all are known only at the probes,
            their errors there.

        Raises:
            InputError: If no input is numeric, or the reference was saved without its training rows.
        """
        from ppl_models.audits.report.slices import plot_slice

        return plot_slice(self)

    def save_report(self, path: PathLike) -> None:
        """Write the report, as one self-contained HTML page.

        Args:
            path: Where. It replaces an earlier report, and nothing else.

        Raises:
            InputError: If `path` holds something else, or cannot be written.
        """
        from ppl_models.audits.report.page import render

        with replacing(path, REPORT_FILE) as temporary:
            temporary.write_text(render(self), encoding="utf-8")
