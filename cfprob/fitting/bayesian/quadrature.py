"""Rules for the mean of a function of standard normal noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

__all__ = ["Rule", "even_grid", "ladder"]

ORDERS = (3, 5, 9, 17, 41)
MAX_NODES = 750
# Points along each axis of an even grid, by the number of axes, and how far out the grid reaches.
GRID_POINTS, GRID_REACH = {1: 161, 2: 41}, 5.5


@dataclass(frozen=True, eq=False)
class Rule:
    """Nodes by axis and node. An `adaptive` rule is moved and scaled to the peak of each row's own integrand."""

    nodes: np.ndarray
    log_weights: np.ndarray
    adaptive: bool = True


def _product(points: np.ndarray, weights: np.ndarray, axes: int, adaptive: bool) -> Rule:
    picks = np.array(list(product(range(len(points)), repeat=axes))).T
    return Rule(points[picks], np.log(weights / weights.sum())[picks].sum(0), adaptive)


@cache
def ladder(axes: int) -> tuple[Rule, ...]:
    """Ever finer rules. Even the first gives the exact value and gradient where the integrand is normal."""
    if not axes:
        return (Rule(np.empty((0, 1)), np.zeros(1), adaptive=False),)
    star = Rule(np.hstack([np.eye(axes), -np.eye(axes)]) * axes**0.5, np.full(2 * axes, -np.log(2 * axes)))
    orders = [order for order in ORDERS if order**axes <= MAX_NODES]
    if orders:
        return (star, *(_product(*np.polynomial.hermite_e.hermegauss(order), axes, True) for order in orders))
    # Turned copies of the star stay exact for a normal integrand, and average out its error on any other.
    turns = np.linalg.qr(np.random.default_rng(0).standard_normal((max(MAX_NODES // (2 * axes), 2), axes, axes)))[0]
    nodes = np.hstack(list(turns @ star.nodes))
    return star, Rule(nodes, np.full(nodes.shape[1], -np.log(nodes.shape[1])))


def even_grid(axes: int) -> Rule | None:
    """For an integrand with several peaks, or with steps."""
    if axes not in GRID_POINTS:
        return None
    points = np.linspace(-GRID_REACH, GRID_REACH, GRID_POINTS[axes])
    return _product(points, np.exp(-(points**2) / 2), axes, adaptive=False)
