"""A kind of context from outside the package: this file, and one line in the registry."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl_models as ppl
from ppl_models.data.contexts import CONTEXT_KINDS, ContextKind

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]


def read_points(path):
    features = json.loads(Path(path).read_text())["features"]
    places = pd.DataFrame([feature["geometry"]["coordinates"] for feature in features])
    properties = pd.DataFrame([feature["properties"] for feature in features])
    return properties.assign(longitude=places[0], latitude=places[1])


GEOJSON = ContextKind(lambda source: str(source).endswith(".geojson"), is_gridded=False, read=read_points)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(CONTEXT_KINDS, "geojson", GEOJSON)


def written(rows, path):
    places = rows.reindex(columns=["longitude", "latitude"], fill_value=0).to_numpy().tolist()
    properties = rows.drop(columns=["longitude", "latitude"], errors="ignore").to_dict("records")
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": place}, "properties": values}
        for place, values in zip(places, properties, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}, default=str))
    return path


@pytest.mark.usefixtures("registered")
def test_it_gives_a_field_what_the_same_stations_in_a_table_give(tmp_path):
    run, field = ppl.load(FIXTURES / "field-conditional.nc"), xr.load_dataset(FIXTURES / "field.nc4")
    stations = field.temperature.to_dataframe().dropna().reset_index()[::3]
    predicted = run.predict(field, context=written(stations, tmp_path / "stations.geojson"))
    xr.testing.assert_allclose(predicted, run.predict(field, context=stations))
    assert np.abs(predicted["mean"] - run.predict(field, context=stations[:2])["mean"]).max() > 0.1


@pytest.mark.usefixtures("registered")
def test_it_joins_another_source_in_the_context_of_series(tmp_path):
    run, rows = ppl.load(FIXTURES / "series-conditional.nc"), pd.read_csv(FIXTURES / "series.csv")
    sources = [rows[::4], written(rows[2::4], tmp_path / "visits.geojson")]
    pd.testing.assert_frame_equal(
        run.predict(rows[1::2], context=sources), run.predict(rows[1::2], context=rows[::2])
    )


def test_without_the_line_it_is_refused(tmp_path):
    run, rows = ppl.load(FIXTURES / "series-conditional.nc"), pd.read_csv(FIXTURES / "series.csv")
    with pytest.raises(ppl.InputError):
        run.predict(rows, context=written(rows, tmp_path / "visits.geojson"))
