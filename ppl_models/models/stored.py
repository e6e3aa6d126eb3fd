"""A model as JSON, and back. A user's own code is never stored, so it has to be given again."""

import json
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter

from ppl_models.distributions.generic import GENERIC
from ppl_models.distributions.registry import table_likelihoods
from ppl_models.errors import InputError
from ppl_models.models.bnn import BNN
from ppl_models.models.function import Function
from ppl_models.models.model import Given, Model
from ppl_models.models.module import ModuleNetwork

_USERS_MODELS: dict[str, tuple[type[ModuleNetwork | Function], str]] = {
    "module": (ModuleNetwork, "Equinox module"),
    "function": (Function, "NumPyro function"),
}


def to_json(model: Model) -> str:
    values = {field.name: getattr(model, field.name) for field in fields(model) if field.name != "given"}
    return json.dumps({"kind": model.kind} | values)


def from_json(text: str, given: object) -> Model:
    values = json.loads(text)
    if values["likelihood"] not in (*table_likelihoods(), GENERIC):
        raise InputError(
            f"This run has the likelihood {values['likelihood']!r}, which is not built in. "
            "Register it, as when the run was fitted, before you open the run."
        )
    if (kind := values.pop("kind")) == BNN.kind:
        if given is not None:
            raise InputError("This run holds a built-in model, so it takes no model=. Leave that out.")
        return TypeAdapter(BNN).validate_python(values)
    model_type, what = _USERS_MODELS[kind]
    if given is None:
        raise InputError(
            f"This run was fitted with your own {what}, which a run file does not hold. "
            "Open it in Python, with ppl.load(path, model=...)."
        )
    types: dict[str, Any] = {field.name: field.type for field in fields(model_type)}
    typed = {name: TypeAdapter(types[name]).validate_python(value) for name, value in values.items()}
    return model_type(**typed, given=Given(given))
