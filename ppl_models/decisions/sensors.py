"""Sites for new sensors, by how much each lowers the variance everywhere (Andersson et al. 2023)."""

import numpy as np

# Of a site's variance. Without it, one that earlier sites all but fix would score by rounding error.
_NUGGET = 1e-3


def place(errors: np.ndarray, count: int) -> tuple[list[int], list[float]]:
    """The best sites in turn, and the fall in the mean variance that each brings once the others are there.

    `errors` are joint draws less their means, as draws × sites × outputs, pooled over frames. Measuring a
    site is taken to remove from every other the part that is linear in its own error.
    """
    errors = errors / len(errors) ** 0.5
    nugget, is_free, chosen, falls = (
        _NUGGET * np.sum(errors**2, axis=0) + 1e-30,
        np.ones(errors.shape[1], bool),
        [],
        [],
    )
    for _ in range(count):
        flat = errors.reshape(len(errors), -1)
        # The squared covariances with all the sites, by way of the products of the draws, which are fewer.
        explained = np.sum(flat * (flat @ flat.T @ flat), axis=0).reshape(errors.shape[1:])
        scores = np.sum(explained / (np.sum(errors**2, axis=0) + nugget), axis=1) / flat.shape[1]
        chosen.append(best := int(np.where(is_free, scores, -np.inf).argmax()))
        falls.append(float(scores[best]))
        is_free[best] = False
        directions, sizes, _ = np.linalg.svd(errors[:, best], full_matrices=False)
        directions = directions[:, sizes > 1e-9]
        errors = errors - np.tensordot(directions, np.tensordot(directions.T, errors, 1), 1)
    return chosen, falls
