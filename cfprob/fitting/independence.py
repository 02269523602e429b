"""A test of independence on a few features of each side, after Shah and Peters' generalised covariance measure."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cfprob.model.domains import Domain

__all__ = ["Residuals", "features_of"]

# Polynomials in a rank up to this degree see a shift, a change of spread, a skew and most curves.
DEGREE = 4
COMMON_LABELS = 8
# The normal approximation needs about this many rows for each feature.
ROWS_PER_FEATURE = 15


class Residuals:
    """Uniform `ranks`, less what the `given` features explain of them."""

    def __init__(self, ranks: np.ndarray, given: Sequence[np.ndarray] = ()) -> None:
        self.rows = len(ranks)
        self.basis = _orthonormal(np.column_stack([np.ones(self.rows), _joint_features(given, self.rows)]))
        self.left = self._unexplained(_polynomials(ranks, 3))

    def p_value(self, features: Sequence[np.ndarray]) -> float:
        """How likely as much dependence on these features is by chance."""
        from scipy.special import chdtrc

        right = self._unexplained(_joint_features(features, self.rows))
        if not self.left.size or not right.size:
            return 1.0
        # Noise that is independent of the columns has one variance in every row, so these sums are standard normal.
        sums = self.left.T @ right * np.sqrt(self.rows - self.basis.shape[1])
        return float(chdtrc(sums.size, (sums**2).sum()))

    def _unexplained(self, features: np.ndarray) -> np.ndarray:
        return _orthonormal(features - self.basis @ (self.basis.T @ features))


def _polynomials(ranks: np.ndarray, degree: int) -> np.ndarray:
    return np.polynomial.legendre.legvander(2 * ranks - 1, degree)[:, 1:]


def features_of(values: np.ndarray, domain: Domain) -> np.ndarray:
    distinct, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    if domain.labels is not None:
        return (position[:, None] == np.argsort(-counts)[:COMMON_LABELS]) - 0.0
    ranks = ((np.cumsum(counts) - counts / 2) / len(values))[position]
    return _polynomials(ranks, max(min(DEGREE, len(distinct) - 1), 1))


def _joint_features(each: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Each column's features, lowest degree first, and then the products of their first ones."""
    own = [features[:, order] for order in range(COMMON_LABELS) for features in each if order < features.shape[1]]
    products = [left[:, 0] * right[:, 0] for left, right in combinations(each[:8], 2)]
    return np.array([*own, *products][: max(rows // ROWS_PER_FEATURE, 1)]).reshape(-1, rows).T


def _orthonormal(features: np.ndarray) -> np.ndarray:
    squares, directions = np.linalg.eigh(features.T @ features)
    kept = squares > 1e-10 * len(features)
    return features @ (directions[:, kept] / np.sqrt(squares[kept]))
