"""The parameters as functions of unconstrained coordinates, and the prior density of those.

A coordinate is measured from its prior's location in units of its scale, which spares a sampler the funnel of a
hierarchy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import betaln, digamma, expit, gammaln, log_expit

from cfprob.errors import ModelError
from cfprob.fitting.bayesian.densities import family_density, law_value
from cfprob.fitting.bayesian.tape import Tape, Tracked, plain
from cfprob.model.mechanisms import Law, StatedLaw
from cfprob.model.variables import Variable

__all__ = ["Block", "Prior", "ScalarPrior", "scalar_prior"]

ZERO, ONE = np.float64(0), np.float64(1)


class Block(Protocol):
    """Parameters that have one prior between them, and `size` coordinates."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def size(self) -> int: ...

    def at(self, tape: Tape, coordinates: Sequence[Tracked], value_of: Callable[[str], Any]) -> tuple[list[Any], Any]:
        """The parameters' values, and the log density of the coordinates."""


@dataclass(frozen=True)
class ScalarPrior:
    """A `folded` law is centred on 0, and only its positive half counts."""

    names: tuple[str]
    law: Law
    folded: bool = False
    size: int = 1

    def at(self, tape: Tape, coordinates: Sequence[Tracked], value_of: Callable[[str], Any]) -> tuple[list[Any], Any]:
        law, (z,) = self.law, coordinates
        if not isinstance(law, StatedLaw) or law.family == "LogNormal":
            return [law_value(tape, law, z, value_of)], family_density(tape, "Normal", z, ZERO, ONE)
        arguments = [tape.evaluate(argument, value_of) for argument in law.arguments]
        if law.family in ("Normal", "Laplace", "StudentT"):
            *shape, loc, scale = arguments
            standard = tape.unary("exp", z) if self.folded else z
            density = family_density(tape, law.family, standard, *shape, ZERO, ONE)
            parts = [density, 0 * np.log(plain(scale)), *([z] if self.folded else [])]
            return [tape.total([loc, tape.times(scale, standard)])], tape.total(parts)
        if law.family in ("Gamma", "Exponential"):
            concentration, rate = arguments if law.family == "Gamma" else (ONE, *arguments)
            a, grown, r = plain(concentration), np.exp(z.value), plain(rate)
            value = tape.record(grown / r, (z, rate), (grown / r, -grown / r**2).__getitem__)
            density = a * z.value - grown - gammaln(a) + 0 * np.log(min(a, r))
            return [value], tape.record(density, (z, concentration), (a - grown, z.value - digamma(a)).__getitem__)
        shapes, ends = (arguments, (ZERO, ONE)) if law.family == "Beta" else ((ONE, ONE), arguments)
        (a, b), (low, high) = map(plain, shapes), map(plain, ends)
        share, up, down = expit(z.value), log_expit(z.value), log_expit(-z.value)
        by_value = (high - low) * share * (1 - share), 1 - share, share
        by_density = a - (a + b) * share, up - digamma(a) + digamma(a + b), down - digamma(b) + digamma(a + b)
        density = a * up + b * down - betaln(a, b) + 0 * np.log(min(a, b, high - low))
        value = tape.record(low + (high - low) * share, (z, *ends), by_value.__getitem__)
        return [value], tape.record(density, (z, *shapes), by_density.__getitem__)


def scalar_prior(variable: Variable) -> ScalarPrior:
    if not isinstance(variable.mechanism, Law) or variable.domain.discrete:
        raise ModelError(
            f"the parameter {variable.name!r} needs a continuous prior; to compare the values of a discrete one, "
            "fit a model for each"
        )
    return ScalarPrior((variable.name,), variable.mechanism)


class Prior:
    """All the blocks, with those that others read first."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = tuple(blocks)
        self.names = tuple(name for block in blocks for name in block.names)
        self.size = sum(block.size for block in blocks)

    def traced(self, point: np.ndarray) -> tuple[Tape, list[Tracked], list[Any], Any]:
        """A tape, the coordinates on it, the parameters, and the log density."""
        tape, coordinates = Tape(), [Tracked(z) for z in point]
        values, densities, start = dict[str, Any](), [], 0
        for block in self.blocks:
            found, density = block.at(tape, coordinates[start : (start := start + block.size)], values.__getitem__)
            values.update(zip(block.names, found, strict=True))
            densities.append(density)
        return tape, coordinates, list(values.values()), tape.total(densities)

    def values(self, point: np.ndarray) -> np.ndarray:
        return np.array([plain(value) for value in self.traced(point)[2]])

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each parameter by each coordinate."""
        tape, coordinates, values, _ = self.traced(point)
        return np.array([tape.backward(value, ONE, coordinates) for value in values])
