"""The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial draws along each path (Betancourt, 2017)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

__all__ = ["Chain", "LogDensity"]

LogDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]

MAX_DEPTH = 8
# A path whose energy grows by this much has left the posterior behind.
DIVERGENCE = 1000.0
# The shares of the warm-up after which the metric is estimated again, and how many draws the old one counts for.
METRIC_UPDATES, OLD_METRIC_DRAWS = (0.3, 0.7), 5


@dataclass(slots=True)
class _State:
    point: np.ndarray
    height: float
    force: np.ndarray
    momentum: np.ndarray


@dataclass(slots=True)
class _Path:
    first: _State
    last: _State
    chosen: _State
    log_weight: float
    momentum: np.ndarray
    valid: bool


class Chain:
    """Momenta and forces are in the coordinates that `root` whitens."""

    def __init__(
        self, target: LogDensity, start: np.ndarray, root: np.ndarray, acceptance: float, rng: np.random.Generator
    ) -> None:
        self.target, self.root, self.acceptance, self.rng = target, root, acceptance, rng
        self.step_size = len(start) ** -0.25
        self.state = self._at(start)
        self.divergences = 0

    def _at(self, point: np.ndarray) -> _State:
        height, gradient = self.target(point)
        return _State(point, height, gradient @ self.root, gradient)

    def run(self, warmup: int, draws: int) -> Iterator[np.ndarray]:
        """Every point visited, those of the warm-up first."""
        ends = [round(share * warmup) for share in METRIC_UPDATES]
        for begin, end in zip([0, *ends], [*ends, warmup], strict=True):
            visited = []
            for point in self._tuning(end - begin):
                visited.append(point)
                yield point
            if end < warmup and len(visited) > 1:
                self._update_metric(np.array(visited))
        self.divergences = 0
        for _ in range(draws):
            self._move()
            yield self.state.point

    def _tuning(self, moves: int) -> Iterator[np.ndarray]:
        """Dual averaging of the step size, with the constants of Hoffman and Gelman."""
        anchor = average = math.log(self.step_size)
        shortfall = 0.0
        for count in range(1, moves + 1):
            shortfall += (self.acceptance - self._move() - shortfall) / (count + 10)
            log_size = anchor - count**0.5 * shortfall / 0.05
            average += (log_size - average) * count**-0.75
            self.step_size = math.exp(log_size)
            yield self.state.point
        self.step_size = math.exp(average)

    def _update_metric(self, visited: np.ndarray) -> None:
        count, size = visited.shape
        white = np.linalg.solve(self.root, (visited - visited.mean(0)).T)
        trust = OLD_METRIC_DRAWS * size
        self.root = self.root @ np.linalg.cholesky((white @ white.T + trust * np.eye(size)) / (count + trust))
        self.state = self._at(self.state.point)

    def _move(self) -> float:
        """One transition. Returns its mean chance of acceptance."""
        now, momentum = self.state, self.rng.standard_normal(len(self.root))
        start = _State(now.point, now.height, now.force, momentum)
        self._energy, self._accepted, self._steps = momentum @ momentum / 2 - start.height, 0.0, 0
        path, direction = _Path(start, start, start, 0.0, momentum, True), 1
        for depth in range(MAX_DEPTH):
            if self.rng.random() < 0.5:
                path.first, path.last, direction = path.last, path.first, -direction
            more = self._grown(path.last, direction * self.step_size, depth)
            if not more.valid:
                break
            path = self._joined(path, more, favour_new=True)
            if not path.valid:
                break
        self.state = path.chosen
        return self._accepted / self._steps

    def _grown(self, state: _State, step: float, depth: int) -> _Path:
        if depth:
            near = self._grown(state, step, depth - 1)
            far = self._grown(near.last, step, depth - 1) if near.valid else near
            return self._joined(near, far, favour_new=False) if far.valid else far
        momentum = state.momentum + step / 2 * state.force
        reached = self._at(state.point + step * (self.root @ momentum))
        reached.momentum = momentum = momentum + step / 2 * reached.force
        log_weight = self._energy + reached.height - momentum @ momentum / 2
        valid = bool(log_weight > -DIVERGENCE)
        self._steps += 1
        self._accepted += math.exp(min(log_weight, 0)) if valid else 0
        self.divergences += not valid
        return _Path(reached, reached, reached, log_weight, momentum, valid)

    def _joined(self, old: _Path, new: _Path, favour_new: bool) -> _Path:
        total, momentum = float(np.logaddexp(old.log_weight, new.log_weight)), old.momentum + new.momentum
        chance = math.exp(min(new.log_weight - (old.log_weight if favour_new else total), 0))
        # A turn can also hide at the seam, where neither half nor the whole shows it.
        spans = (
            (old.first, new.last, momentum),
            (old.first, new.first, old.momentum + new.first.momentum),
            (old.last, new.last, old.last.momentum + new.momentum),
        )
        valid = all(one.momentum @ along > 0 and other.momentum @ along > 0 for one, other, along in spans)
        chosen = new.chosen if self.rng.random() < chance else old.chosen
        return _Path(old.first, new.last, chosen, total, momentum, valid)
