"""Gaussian noise whose sd is a second output of the network."""

import jax

from ppl_models.distributions.gaussian import Gaussian
from ppl_models.distributions.likelihood import Outputs, Parameters

_NOISE_SHIFT = -1.5  # An output of zero means noise of a fifth of the target's sd.


class Heteroscedastic(Gaussian):
    description = "noise that depends on the inputs"
    takes_noise = False
    outputs_per_target = 2

    def from_outputs(self, outputs: Outputs) -> Parameters:
        location, raw_scale = outputs.values
        level = jax.nn.softplus(raw_scale / outputs.target_sd + _NOISE_SHIFT)
        return {"location": location, "scale": outputs.noise_floor + outputs.target_sd * level}
