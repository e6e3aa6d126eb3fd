"""The entry point: messages go to stderr, and errors become exit statuses.

Each verb imports what it needs when it runs, so that `--help` is quick.
"""

import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable

import typer

from ppl_models.cli import fit_commands, info_commands, run_commands
from ppl_models.cli.cache import compilation_cache
from ppl_models.errors import OUT_OF_MEMORY, FitError, InputError, is_out_of_memory

app = typer.Typer(
    help="Bayesian neural networks and neural processes, with an audit against exact inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_EXAMPLES: dict[Callable[..., None], str] = {
    fit_commands.fit: "rows.csv --target purity --folds 5 --out run.nc",
    fit_commands.audit: "rows.csv --target response --out audit",
    run_commands.check: "run.nc",
    run_commands.plot: "run.nc --out run.png",
    run_commands.predict: "run.nc new.csv --out predicted.csv",
    run_commands.score: "run.nc test.csv",
    run_commands.suggest: "run.nc temperature=20:80 --strategy log-ei -n 3",
    run_commands.compare: "exact.nc svi.nc --out report.html",
    run_commands.export: "exact.nc --out problem",
    fit_commands.benchmark: "--inference nngp,laplace",
    fit_commands.sweep: "sweep.toml --out sweep",
    info_commands.prior: "rows.csv --target response --out prior.png",
    info_commands.list_: "--json",
    info_commands.example: "reactions --out rows.csv",
}
for verb, example in _EXAMPLES.items():
    name = verb.__name__.rstrip("_")
    app.command(name, epilog=f"Example: ppl {name} {example}")(verb)


def command() -> None:
    """`main`, in a process that it has to itself."""
    gc.set_threshold(200_000)  # Imports make many objects and little garbage.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX takes 75% of a GPU at once.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it saves its progress, as at Ctrl-C.
    try:
        with compilation_cache():
            main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("MPLBACKEND", "Agg")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its code page may lack some letters, as on Windows.
        sys.stdout.reconfigure(errors="backslashreplace")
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
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"Error: {OUT_OF_MEMORY}")
    finally:
        logger.removeHandler(handler)
