"""The entry point: messages go to stderr, and errors become exit statuses."""

import logging
import os
import sys
import warnings

from ppl_models.cli.verbs import app
from ppl_models.errors import FitError, InputError


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("MPLBACKEND", "Agg")
    logger, handler = logging.getLogger("ppl_models"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            app(arguments, prog_name="ppl")
    except (InputError, FitError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        logger.removeHandler(handler)
