"""Penalised least squares, with each row's prediction from the other rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cfprob.fitting.bases import Block, design
from cfprob.fitting.evidence import inverse, posterior, tuned_precisions
from cfprob.fitting.predictors import Predictor, chunks, single
from cfprob.fitting.samples import Sample
from cfprob.fitting.terms import Coordinates

__all__ = ["Regression", "Smoother", "layout", "refitted", "surviving"]

# Targets have unit variance. Below this a relation is exact, and only rounding is left to fit.
SMALLEST_VARIANCE = 1e-10
# A row that alone decides a coefficient cannot be predicted from the others.
LEVERAGE_LIMIT = 0.9


def layout(blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's block, and each block's precision and whether that is learned."""
    owner = np.repeat(np.arange(len(blocks)), [block.term.width for block in blocks])
    return owner, np.array([block.precision for block in blocks]), np.array([block.learned for block in blocks])


def surviving(blocks: Sequence[Block], precisions: np.ndarray) -> list[Block]:
    return [replace(b, precision=float(p)) for b, p in zip(blocks, precisions, strict=True) if np.isfinite(p)]


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit. `held_out` is each row's prediction with that row left out."""

    blocks: list[Block]
    mean: np.ndarray
    covariance: np.ndarray
    variance: float
    fitted: np.ndarray
    held_out: np.ndarray

    def predictor(self, coordinates: Coordinates) -> Predictor:
        return single(coordinates, [block.term for block in self.blocks], self.mean, self.covariance)


class Smoother:
    """Fixed columns and weights, to fit to any target. Row `i` has variance `σ² / precisions[i]` for each of its cases."""

    def __init__(
        self, blocks: Sequence[Block], points: np.ndarray, weights: np.ndarray, precisions: np.ndarray | float = 1.0
    ) -> None:
        self.blocks, self.cases, self.root = list(blocks), weights.sum(), np.sqrt(weights * precisions)
        self.columns = design(blocks, points)
        self.columns *= self.root
        self.gram = self.columns @ self.columns.T

    def fit(self, target: np.ndarray) -> Regression:
        owner, precisions, learned = layout(self.blocks)
        scaled = target * self.root
        pull, variance = self.columns @ scaled, max(float(scaled @ scaled / self.cases), SMALLEST_VARIANCE)
        # The noise and the shrinkage depend on each other, so blocks are dropped only once the noise is known.
        for stage in ("start", "start", "tune", "prune", "end") if learned.any() else ("start", "end"):
            if stage in ("tune", "prune"):
                precisions = tuned_precisions(
                    self.gram / variance, pull / variance, owner, precisions, learned, stage == "prune"
                )
            kept, mean, covariance = posterior(self.gram / variance, pull / variance, precisions[owner])
            coefficients = np.zeros(len(kept))
            coefficients[kept] = mean
            residuals = scaled - coefficients @ self.columns
            used, assumed = len(mean) - precisions[owner][kept] @ np.diag(covariance), variance
            variance = max(float(residuals @ residuals / max(self.cases - used, 1.0)), SMALLEST_VARIANCE)
        columns = self.columns[kept]
        leverage = np.clip(np.einsum("ij,ij->j", covariance @ columns, columns) / assumed, 0, LEVERAGE_LIMIT)
        fitted, held_out = target - residuals / self.root, target - residuals / self.root / (1 - leverage)
        return Regression(surviving(self.blocks, precisions), mean, covariance, variance, fitted, held_out)


def refitted(
    fit: Regression, coordinates: Coordinates, sample: Sample, target: np.ndarray, precisions: np.ndarray
) -> tuple[Predictor, np.ndarray]:
    """The same terms on every row, and the residuals. The covariance is a sandwich, so it allows for uneven noise."""
    owner, prior, _ = layout(fit.blocks)

    def columns_at(rows: slice) -> np.ndarray:
        return design(fit.blocks, coordinates.of([column[rows] for column in sample.inputs], len(target[rows])))

    gram, pull = np.diag(prior[owner] * fit.variance), np.zeros(len(owner))
    for rows in chunks(len(sample)):
        weighted = (columns := columns_at(rows)) * (sample.weights[rows] * precisions[rows])
        gram += weighted @ columns.T
        pull += weighted @ target[rows]
    bread = inverse(gram)
    mean, residuals = bread @ pull, np.empty(len(sample))
    meat = np.diag(prior[owner] * fit.variance**2)
    for rows in chunks(len(sample)):
        columns, weights, precision = columns_at(rows), sample.weights[rows], precisions[rows]
        residuals[rows] = target[rows] - mean @ columns
        leverage = np.minimum(np.einsum("ij,ij->j", bread @ columns, columns) * precision * np.minimum(weights, 1), 1)
        # A row that the fit must pass through shows no error of its own, so it is given the usual one.
        squares = residuals[rows] ** 2 * (1 + leverage) + leverage**2 * fit.variance / precision
        meat += (columns * (weights * precision**2 * squares)) @ columns.T
    return single(coordinates, [block.term for block in fit.blocks], mean, bread @ meat @ bread), residuals
