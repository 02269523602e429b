"""A test of independence on a few features of each side, after Shah and Peters' generalised covariance measure."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cfprob.model.domains import Domain

__all__ = ["dependence_p_value"]

Column = tuple[np.ndarray, Domain]

# Polynomials in a rank up to this degree see a shift, a change of spread, a skew and most curves.
DEGREE = 4
COMMON_LABELS = 8
# The normal approximation needs about this many rows for each feature.
ROWS_PER_FEATURE = 15


def dependence_p_value(ranks: np.ndarray, columns: Sequence[Column], given: Sequence[Column]) -> float:
    """How likely as much dependence is by chance, between uniform `ranks` and what `given` leaves of the `columns`."""
    from scipy.special import chdtrc

    rows = len(ranks)
    basis = _orthonormal(np.column_stack([np.ones(rows), _joint_features(given, rows)]))
    left, right = (
        _orthonormal(features - basis @ (basis.T @ features))
        for features in (_polynomials(ranks, 3), _joint_features(columns, rows))
    )
    if not left.size or not right.size:
        return 1.0
    # Noise that is independent of the columns has one variance in every row, so these sums are standard normal.
    sums = left.T @ right * np.sqrt(rows - basis.shape[1])
    return float(chdtrc(sums.size, (sums**2).sum()))


def _polynomials(ranks: np.ndarray, degree: int) -> np.ndarray:
    return np.polynomial.legendre.legvander(2 * ranks - 1, degree)[:, 1:]


def _features(values: np.ndarray, domain: Domain) -> np.ndarray:
    distinct, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    if domain.labels is not None:
        return (position[:, None] == np.argsort(-counts)[:COMMON_LABELS]) - 0.0
    ranks = ((np.cumsum(counts) - counts / 2) / len(values))[position]
    return _polynomials(ranks, max(min(DEGREE, len(distinct) - 1), 1))


def _joint_features(columns: Sequence[Column], rows: int) -> np.ndarray:
    """Each column's features, lowest degree first, and then the products of their first ones."""
    each = [_features(*column) for column in columns]
    own = [features[:, order] for order in range(COMMON_LABELS) for features in each if order < features.shape[1]]
    products = [left[:, 0] * right[:, 0] for left, right in combinations(each[:8], 2)]
    return np.array([*own, *products][: max(rows // ROWS_PER_FEATURE, 1)]).reshape(-1, rows).T


def _orthonormal(features: np.ndarray) -> np.ndarray:
    directions, sizes, _ = np.linalg.svd(features, full_matrices=False)
    return directions[:, sizes > 1e-6 * np.sqrt(len(features))]
