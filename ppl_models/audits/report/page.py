"""The report: one HTML page with its figures inside it."""

import base64
import io
import warnings
from concurrent.futures import Future, ThreadPoolExecutor

import matplotlib.pyplot as plt
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from ppl_models.audits.measurements import Measurements
from ppl_models.audits.report import sentences
from ppl_models.audits.report.diagnostic_plots import plot_calibration, plot_progress, plot_traces
from ppl_models.audits.report.grades import graded
from ppl_models.audits.report.probes import plot_probes
from ppl_models.audits.report.ranking import plot_ranking
from ppl_models.audits.report.slices import plot_slice, predicting_runs
from ppl_models.data.tables.summary import describe_warps
from ppl_models.diagnostics.correlations import JOINT_LIMIT
from ppl_models.diagnostics.distances import LIMITS
from ppl_models.diagnostics.probes import PLACES
from ppl_models.plots.line import gap_line
from ppl_models.plots.style import house_style


def render(comparison: Measurements) -> str:
    reference = comparison.reference_run
    line = gap_line(reference.preprocessor.encoding, reference.preprocessor.training)
    process = comparison.latent_tasks
    on_line = predicting_runs(comparison)
    others = {name: run for name, run in comparison.ranked() if name not in on_line}
    with ThreadPoolExecutor(1) as pool:  # It packs one picture while the next is drawn.
        pending = {
            "ranking": _embed(plot_ranking(comparison), pool),
            "slice": _embed(plot_slice(comparison) if process or (on_line and line) else None, pool),
            "probes": _embed(plot_probes(comparison, others) if others else None, pool),
            "calibration": _embed(plot_calibration(comparison), pool),
            "traces": _embed(plot_traces(reference) if reference.predictor.is_markov else None, pool),
            "progress": _embed(plot_progress(comparison), pool),
        }
    images = {name: image and image.result() for name, image in pending.items()}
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
        runs=comparison.ranked(),
        graded=graded,
        joint_limit=JOINT_LIMIT,
        scales=comparison.scales(),
        ends=None if line is None or line.ends.shape[1] <= 1 else line.ends,
        groups=[] if process else reference.predictor.model.weight_groups(reference.preprocessor.features),
        images=images,
        sentences=sentences,
        places=PLACES,
        limits=LIMITS._asdict(),
    )


def _embed(figure: Figure | None, pool: ThreadPoolExecutor) -> Future[dict[str, object]] | None:
    """Its address, and a width in pixels at which its text is about as large as the page's."""
    if figure is None:
        return None
    drawn = io.BytesIO()
    with house_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page's own text still shows such names.
        figure.savefig(drawn, format="png", dpi=150, pil_kwargs={"compress_level": 0})
    plt.close(figure)
    return pool.submit(_packed, drawn, round(100 * figure.get_figwidth()))


def _packed(drawn: io.BytesIO, width: int) -> dict[str, object]:
    packed = io.BytesIO()
    Image.open(drawn).convert("RGB").quantize().save(packed, "png")  # A palette takes a third of the space.
    address = "data:image/png;base64," + base64.b64encode(packed.getvalue()).decode()
    return {"address": address, "width": width}
