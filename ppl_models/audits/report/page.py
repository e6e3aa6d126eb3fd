"""The report: one HTML page with its figures inside it."""

import base64
import io
import warnings

import matplotlib.pyplot as plt
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ppl_models.audits.measurements import Measurements
from ppl_models.audits.report import sentences
from ppl_models.audits.report.diagnostic_plots import plot_calibration, plot_progress, plot_traces
from ppl_models.audits.report.slices import plot_slice
from ppl_models.data.tables.summary import describe_warps
from ppl_models.diagnostics.distances import LIMITS
from ppl_models.diagnostics.probes import PLACES
from ppl_models.plots.line import gap_line
from ppl_models.plots.style import house_style


def render(comparison: Measurements) -> str:
    reference = comparison.reference_run
    line = gap_line(reference.preprocessor.encoding, reference.preprocessor.training)
    process = comparison.latent_tasks
    images = {
        "slice": _embed(plot_slice(comparison) if line or process else None),
        "calibration": _embed(plot_calibration(comparison)),
        "traces": _embed(plot_traces(reference) if reference.predictor.is_markov else None),
        "progress": _embed(plot_progress(comparison)),
    }
    environment = Environment(
        loader=PackageLoader("ppl_models.audits.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        comparison=comparison,
        reference=reference,
        process=process,
        model=reference.predictor.model,
        warps=describe_warps(reference.preprocessor.encoding),
        runs=list(zip(comparison.names, comparison.runs, strict=True)),
        scales=comparison.scales(),
        ends=None if line is None or line.ends.shape[1] <= 1 else line.ends,
        groups=reference.predictor.model.weight_groups(reference.preprocessor.features),
        images=images,
        sentences=sentences,
        places=PLACES,
        limits=LIMITS._asdict(),
    )


def _embed(figure: Figure | None) -> str | None:
    if figure is None:
        return None
    buffer = io.BytesIO()
    with house_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page's own text still shows such names.
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    plt.close(figure)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
