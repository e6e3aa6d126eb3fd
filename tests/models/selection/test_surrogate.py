"""The surrogate's hand-written gradient and its leave-one-out formulae."""

from dataclasses import replace

import numpy as np
from scipy.optimize import approx_fprime
from support import with_a_category

from ppl_models.models.selection.surrogate import Features, Surrogate

FEATURES = Features(np.array([0, 1, 2, 2, 2]), np.array([0, 0, 1, 1, 1]), np.arange(5) < 2)


def surrogate():
    rng = np.random.default_rng(0)
    plain = Surrogate.unwarped(
        with_a_category(rng.normal(size=(20, 2))), rng.beta(1, 2, 20), FEATURES, (0, 1)
    )
    start = np.hstack(plain.parameters)
    parameters = plain.parameters.shaped(start + rng.normal(0, 0.5, len(start)))
    about = {"noise_spread": 0.3, "inflation": rng.uniform(1, 3, 20)}
    return replace(plain, parameters=parameters, bends=np.array([True, False, True]), **about)


def test_the_gradient_is_that_of_the_loss():
    at = surrogate()
    expected = approx_fprime(
        np.hstack(at.parameters),
        lambda vector: replace(at, parameters=at.parameters.shaped(vector)).loss,
        1e-6,
    )
    np.testing.assert_allclose(at._loss_and_gradient()[1], expected, atol=2e-3)


def test_leaving_a_row_out_is_conditioning_on_the_others():
    at = replace(surrogate(), inflation=1.0)
    warped, found = at._warped(), at.left_out()
    covariance = at._kernel(warped.x)[0] + np.diag(at._noise(warped))
    weights = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    expected = [weights @ found.target[1:], covariance[0, 0] - weights @ covariance[0, 1:]]
    np.testing.assert_allclose([found.mean[0], found.sd[0] ** 2], expected)
