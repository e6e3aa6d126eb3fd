from html.parser import HTMLParser

import matplotlib as mpl
import pytest
import seaborn as sns
from support import mixed_table

import ppl_models as ppl
from ppl_models.audits.report.sentences import headline

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")

MARKUP, MATHS = "<script>alert(1)</script>", r"cost $\frac$ in $"
TABLE = mixed_table().rename(columns={"response": MARKUP, "dose": MATHS}).replace({"north": "<b>north"})
MODEL = {"width": 10, "weight_scale": 2, "bias_scale": 1, "noise": 0.3}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def runs():
    return [ppl.fit(TABLE, MARKUP, model=MODEL, inference=name) for name in ("auto", "svi", "nngp")]


def test_the_page_is_self_contained_and_keeps_users_text_as_text(runs, tmp_path):
    comparison = ppl.compare(*runs)
    comparison.save_report(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert MARKUP in page.text
    assert "script" not in page.tags
    assert page.tags.count("img") >= 4
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert all(standing.verdict in page.text for standing in comparison.runs)


@pytest.mark.slow
def test_a_users_seaborn_theme_does_not_break_the_page(runs, tmp_path):
    with mpl.rc_context():
        sns.set_theme()
        ppl.compare(*runs[:2]).save_report(tmp_path / "report.html")
    assert Page(tmp_path / "report.html").tags.count("img") >= 4


def test_an_unconverged_reference_is_announced(runs, tmp_path):
    short = ppl.fit(TABLE, MARKUP, model=MODEL, settings={"inference.auto.max_evaluations": 600})
    ppl.compare(short, runs[1]).save_report(tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert "not converged" in text
    assert "max_evaluations" in text


def test_the_plot_has_a_panel_for_each_run(runs):
    titles = " ".join(
        axes.get_title(loc) for axes in ppl.compare(*runs).plot().axes for loc in ("left", "center")
    )
    assert all(name in titles for name in ("reference", "svi", "nngp"))


@pytest.mark.slow
def test_a_table_of_categories_alone_gets_a_report(tmp_path):
    runs = [ppl.fit(TABLE, MARKUP, inputs=["site"], model=MODEL, inference=name) for name in ("auto", "nngp")]
    comparison = ppl.compare(*runs)
    comparison.save_report(tmp_path / "report.html")
    assert comparison.runs[0].overconfidence["outside"] is None
    assert "nngp" in Page(tmp_path / "report.html").text


def test_an_approximate_reference_is_no_ground_for_trust(runs):
    assert "not which to trust" in headline(ppl.compare(runs[1], runs[0]))
