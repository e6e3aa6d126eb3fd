"""The preprocessor of fields on a grid, which gives a task for each frame."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from ppl_models.data.columns.targets import Numbers
from ppl_models.data.grids.encoding import RAIN, Background, FieldEncoding
from ppl_models.data.grids.field_query import FieldQuery
from ppl_models.data.grids.places_query import PlacesQuery
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.sources import open_scene
from ppl_models.data.grids.stations import Places, table_of_places
from ppl_models.data.io.dataframes import Table
from ppl_models.data.io.netcdf import is_gridded
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Request, Roles
from ppl_models.data.settings import DataSettings
from ppl_models.files import several

# What a run file calls the fields of `Background`. It leaves out the optional ones if they have no channels.
_OPTIONAL_MAPS = ("positions", "bias")
_STORED_MAPS = ("usual", "static", "domain", *_OPTIONAL_MAPS)


@dataclass(frozen=True, eq=False)
class GridPreprocessor(Preprocessor):
    """The encoding of the variables, maps of the training grid, and the `times` of the training frames."""

    kind = "grid"

    encoding: FieldEncoding
    background: Background
    times: np.ndarray

    @property
    def is_gridded(self) -> bool:
        return True

    @property
    def target(self) -> Numbers:
        return self.encoding.target

    @property
    def roles(self) -> Roles:
        inputs = [variable.name for variable in self.encoding.inputs]
        return Roles(tuple(self.target.names), inputs, None, self.encoding.lattice.names)

    def read(self, data: Table, settings: DataSettings) -> Table:
        return [
            source if is_gridded(source) else table_of_places(source, self.encoding, settings)
            for source in several(data)
        ]

    @contextmanager
    def query(self, request: Request) -> Iterator[GridQuery]:
        with open_scene(self.encoding, self.background, request) as scene:
            yield (PlacesQuery if isinstance(scene.targets, Places) else FieldQuery)(
                scene, request, self.times
            )

    def describe(self, model: ModelTraits) -> tuple[dict[str, object], list[str]]:
        notes = []
        if self.encoding.likelihood == RAIN:
            notes.append(f"The likelihood is {RAIN}: a chance of zero, and otherwise a positive amount.")
        if self.background.climatology.size:
            notes.append("On the training grid, each cell's mean in training is one of its inputs.")
        if cycles := self.encoding.cycles:
            notes.append(f"So {'are' if cycles[1:] else 'is'} the {' and the '.join(cycles)}.")
        return {"likelihood": self.encoding.likelihood}, notes

    def to_tree(self) -> xr.DataTree:
        constants = xr.Dataset({"trained_on": ("frame", self.times.astype(object))})
        for name, maps in zip(_STORED_MAPS, self.background, strict=True):
            if maps.size or name not in _OPTIONAL_MAPS:
                constants[name] = ("row", "column", f"{name}_channel"), maps
        root = xr.Dataset(attrs={"encoding": self.encoding.model_dump_json()})
        return xr.DataTree.from_dict({"/": root, "constant_data": constants})

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        constants = tree["constant_data"].to_dataset()
        maps: dict[Hashable, xr.DataArray] = {
            **dict.fromkeys(_OPTIONAL_MAPS, constants["static"][..., :0]),
            **constants.data_vars,
        }
        return cls(
            FieldEncoding.model_validate_json(tree.attrs["encoding"]),
            Background(*(maps[name].to_numpy() for name in _STORED_MAPS)),
            constants["trained_on"].to_numpy().astype(str),
        )
