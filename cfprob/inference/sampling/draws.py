"""Weighted draws from a posterior, and how far their averages can be trusted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

__all__ = ["Draws", "normalised", "resampled"]

# With fewer runs than this carrying the weight, their scatter says nothing about the error.
MIN_RUNS = 3


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def resampled(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of `count` equally weighted draws, by systematic resampling, in random order."""
    cumulative = weights.cumsum()
    points = (rng.random() + np.arange(count)) / count * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, points).clip(max=len(weights) - 1))


@dataclass(frozen=True, eq=False)
class Draws:
    """Points in the space of free noise terms, each with a positive weight. The weights sum to 1.

    Attributes:
        groups: Where draws depend on one another, a number for each, equal within a run and independent across runs.
        noise: The noise after the evidence has been met, if it is already at hand.
    """

    method: str
    points: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None
    noise: Mapping[str, np.ndarray] | None = None
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def mean(self, values: np.ndarray) -> float:
        return float(values[0] + self.weights @ (values - values[0]))

    def error(self, values: np.ndarray) -> float:
        """The standard error of `mean`, from the scatter of the independent groups."""
        pulls, shares = self.weights * (values - self.mean(values)), self.weights
        if self.groups is not None:
            pulls, shares = np.bincount(self.groups, pulls), np.bincount(self.groups, shares)
        independence = 1 - shares @ shares
        return float(np.sqrt(pulls @ pulls / independence)) if independence > 0 else np.inf

    @cached_property
    def effective_size(self) -> float:
        """How many independent draws these are worth."""
        size = 1 / float(self.weights @ self.weights)
        if self.groups is None or not self.points.shape[1]:
            return size
        shares = np.bincount(self.groups, self.weights)
        if (runs := 1 / float(shares @ shares)) < MIN_RUNS:
            return runs
        columns = self.points.T
        ratios = [self.error(c) ** 2 / max(self.mean((c - self.mean(c)) ** 2), 1e-300) for c in columns]
        return min(size, 1 / max(float(np.quantile(ratios, 0.9)), 1e-300))

    def quantiles(self, values: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
        return np.quantile(values, levels, weights=self.weights, method="inverted_cdf")
