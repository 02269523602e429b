"""A law's noise, which a case keeps in every world. It is standard normal, with one entry per value under `gumbel`."""

import math
from collections.abc import Container, Mapping

import numpy as np

from cfprob.errors import ModelError
from cfprob.language.arrays import Array, aligned, special
from cfprob.model.distributions import Discrete, Distribution
from cfprob.model.domains import Domain

__all__ = ["UNDEFINED_HINT", "noise_shape", "noise_site", "realise", "require_defined"]

UNDEFINED_HINT = (
    "look for a division by zero, a log or root of a negative number, a missing table row, "
    "or a law's argument out of range, such as a probability outside [0, 1]"
)


def noise_shape(coupling: str | None, domain: Domain) -> tuple[int, ...]:
    """The shape of one case's noise. Between two values, Gumbel-max is the rank coupling."""
    return (domain.size,) if coupling == "gumbel" and domain.size > 2 else ()


def noise_site(name: str, taken: Container[str]) -> str:
    """The name of the Pyro site that holds a variable's noise."""
    site = f"{name}_noise"
    while site in taken:
        site += "_"
    return site


def realise(distribution: Distribution, noise: Array, coupling: str | None, domain: Domain) -> Array:
    """The value that this noise gives."""
    if not noise_shape(coupling, domain):
        return distribution.from_noise(noise)
    assert isinstance(distribution, Discrete)
    xp, (codes, weights, noise) = aligned(domain.codes, distribution.probabilities(domain.codes), noise)
    with np.errstate(divide="ignore"):
        scores = xp.log(weights) - xp.log(-special(xp).log_ndtr(noise))
    return xp.where(xp.isnan(scores).any(-1), math.nan, codes[xp.argmax(scores, -1)])


def require_defined(name: str, values: Array, parents: Mapping[str, Array]) -> None:
    """Refuse values that are not numbers, naming a setting of the parents that gives one."""
    values, *inputs = np.broadcast_arrays(values, *parents.values())
    if not (defined := np.isfinite(values)).all():
        cell = tuple(np.argwhere(~defined)[0])
        setting = ", ".join(f"{parent}={array[cell]:.6g}" for parent, array in zip(parents, inputs, strict=True))
        raise ModelError(f"{name!r} is undefined{' when ' + setting if setting else ''}: {UNDEFINED_HINT}")
