"""The points at which a function is judged, each in one of three regions."""

from dataclasses import dataclass

import numpy as np

REGIONS = ("at_data", "between", "outside")
PLACES = {"at_data": "at the data", "between": "between the data", "outside": "outside the data"}
PROBES_PER_REGION = 60  # More would find smaller faults, but cost more to check and raise R-hat's limit.


@dataclass(frozen=True)
class Probes:
    x: np.ndarray
    region: np.ndarray
