"""A map from stations alone, beside kriging with elevation as a drift, at stations and days never trained on.

The stations are random cells of a gridded field, with noise added.
"""

from pathlib import Path
from typing import Any

from benchmarks.common import digest, fitted_once
from support.stations import CORRELATIONS, Network
from support.weather import Weather, of_run, on_each_set

import ppl_models as ppl
from ppl_models.settings import section


def measure(name: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    data, rows = Weather.of(name, budget), list[dict[str, Any]]()
    options = {"inputs": list(data.static.data_vars), "settings": section(budget, "settings")}
    for seed in budget["networks"]:
        network = Network.of(data, budget, seed)
        training, context, truth = (
            network.table(is_test_day=is_test_day, is_known=is_known)
            for is_test_day, is_known in ((False, True), (True, True), (True, False))
        )
        path = out / "runs" / f"stations_{name}-{digest(budget | {'networks': seed, 'sets': name})}.nc"
        run = fitted_once(path, [training, data.static], data.field.name, **options)
        rows.append({"network": seed, "method": "ppl-models"} | of_run(run, truth, context))
        rows += [{"network": seed, "method": one} | network.kriged(one) for one in CORRELATIONS]
    ppl.plot_fields(run, context, test=data.test, draws=1).savefig(out / f"stations_{name}.png", dpi=70)
    return rows


if __name__ == "__main__":
    on_each_set(__file__, __doc__, measure)
