from types import SimpleNamespace

from ppl_models.audits.report.sentences import headline
from ppl_models.diagnostics.distances import worst_verdict
from ppl_models.diagnostics.probes import REGIONS


def test_the_headline_says_which_methods_to_trust_and_where():
    verdicts = {
        "a": ["faithful", "faithful", "faithful"],
        "b": ["faithful", "unknown", "overconfident"],
        "c": ["biased", "unknown", "unknown"],
        "d": ["unknown", "unknown", "unknown"],
    }
    runs = [
        SimpleNamespace(verdict=worst_verdict(by_region), verdicts=dict(zip(REGIONS, by_region, strict=True)))
        for by_region in verdicts.values()
    ]
    comparison = SimpleNamespace(
        names=list(verdicts), runs=runs, reference_is_exact=True, reference=SimpleNamespace(converged=False)
    )
    comparison.subsample = None
    assert headline(comparison) == (
        "You can trust a here. Trust b only at the data. Do not rely on the uncertainty from c. "
        "This comparison cannot vouch for d."
    )
