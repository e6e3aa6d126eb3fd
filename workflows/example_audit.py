"""Audit the embedded example, and keep the README's figure and table."""

import argparse
from pathlib import Path

import ppl_models as ppl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/example"))
    out = parser.parse_args().out
    comparison = ppl.audit(ppl.example("gap"), "response", out=out / "audits")
    comparison.plot().savefig(out / "slice.png", dpi=110)
    comparison.to_frame().to_csv(out / "distances.csv", index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
