"""Whether chains can be trusted: split R-hat and bulk effective size, on ranks (Vehtari and others, 2021)."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri

__all__ = ["effective_size", "r_hat", "sampler_warnings"]

# Chains of a few hundred draws pass 1.01 only by luck, even when they have mixed.
R_HAT_LIMIT = 1.05
FEWEST_EFFECTIVE = 100


def _split_scores(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    halves = np.vstack([draws[:, :half], draws[:, -half:]])
    _, position, counts = np.unique(halves, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts - 1) / 2)[position].reshape(halves.shape)
    return ndtri((ranks - 3 / 8) / (halves.size + 1 / 4))


def _variances(scores: np.ndarray) -> tuple[float, float]:
    """The variance within chains, and the estimate from all of them."""
    within = scores.var(1, ddof=1).mean()
    return within, scores.var(1).mean() + scores.mean(1).var(ddof=1)


def r_hat(draws: np.ndarray) -> float:
    """The worse of the figures for location and for spread. `draws` is by chain and draw."""
    pairs = [_variances(_split_scores(values)) for values in (draws, np.abs(draws - np.median(draws)))]
    return max((pooled / within) ** 0.5 if within > 0 else np.inf for within, pooled in pairs)


def effective_size(draws: np.ndarray) -> float:
    scores = _split_scores(draws)
    (within, pooled), length = _variances(scores), scores.shape[1]
    if not within > 0:
        return 1.0
    power = np.abs(np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length)) ** 2
    correlations = 1 - (within - np.fft.irfft(power)[:, :length].mean(0) / length) / pooled
    correlations[0] = 1
    # Geyer's rule: sums of neighbouring pairs are positive and falling, until only noise is left.
    pairs = np.minimum.accumulate(correlations[: length // 2 * 2].reshape(-1, 2).sum(1)).clip(0)
    return float(scores.size / max(2 * pairs.sum() - 1, 1 / np.log10(scores.size)))


def sampler_warnings(draws: Mapping[str, np.ndarray], divergences: int) -> list[str]:
    varying = {name: values for name, values in draws.items() if np.ptp(values)} or draws
    worst, name = max((r_hat(values), name) for name, values in varying.items())
    fewest, slowest = min((effective_size(values), name) for name, values in varying.items())
    warnings = []
    if worst > R_HAT_LIMIT:
        warnings.append(f"the chains disagree: R-hat is {worst:.2f} for {name}; fit again with more warmup and draws")
    if fewest < FEWEST_EFFECTIVE:
        warnings.append(f"the fit has only {fewest:.0f} effective samples of {slowest}; fit again with more draws")
    if divergences:
        warnings.append(
            f"the sampler had {divergences} divergences, so it may have missed part of the posterior; fit again with "
            "a higher target_accept, and check that every prior keeps its parameter among the values that it can take"
        )
    return warnings
