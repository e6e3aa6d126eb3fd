"""The verbs that need no fit."""

from typing import Annotated

from typer import Argument, Option

import ppl_models as ppl
from ppl_models.cli import options, outputs, terminal
from ppl_models.settings import parse_assignments


def prior(
    data: options.Rows,
    target: options.Target,
    out: options.Picture,
    inputs: options.Inputs = None,
    model: options.Model = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
) -> None:
    """Plot what the prior means on your data, without fitting."""
    settings = parse_assignments(assignments or [])
    with outputs.picture(out, inputs=[data, config]) as save:
        save(
            ppl.plot_prior(
                data, target, inputs=inputs, model=model, config=config, settings=settings, seed=seed
            )
        )


def list_(
    assignments: options.Assignments = None, seed: options.Seed = None, json: options.Json = False
) -> None:
    """Show the models, the backends, which pairs work, and every setting."""
    from ppl_models.runs.catalogue import all_settings
    from ppl_models.runs.config import resolve

    given = parse_assignments(assignments or [])
    resolve(settings={key: value for key, value in given.items() if key not in all_settings()}, seed=seed)
    terminal.show(ppl.catalogue(), terminal.catalogue, json)


def example(
    name: Annotated[
        str, Argument(help="gap, reactions, two-clusters, visits, weather, fronts, stations or hills.")
    ] = "gap",
    out: Annotated[
        str | None, Option(metavar="FILE", help="A CSV file, or for fields a .nc file; by default, stdout.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Another seed gives other rows.")] = 0,
) -> None:
    """Write generated data to try things on. A table's last column is its target."""
    outputs.write_example(name, seed, out)
