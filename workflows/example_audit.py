"""Audit the embedded example, and keep the README's figure and table."""

from benchmarks.common import command_line, save_summary

import ppl_models as ppl
from ppl_models.settings import section


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    settings = section(budget, "settings")
    comparison = ppl.audit(ppl.example("gap"), "response", out=out / "audits", settings=settings)
    comparison.plot().savefig(out / "slice.png", dpi=110)
    save_summary(comparison.to_frame(), out / "distances.csv")


if __name__ == "__main__":
    main()
