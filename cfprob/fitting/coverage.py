"""What the data covered, and the warnings for a question that goes beyond it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cfprob.errors import QueryError, did_you_mean
from cfprob.fitting.bases import coordinates_of
from cfprob.fitting.laws import FittedLaw
from cfprob.fitting.samples import Sample
from cfprob.inference.questions import Question, WorldTerm
from cfprob.inference.worlds import Node
from cfprob.model.domains import Domain
from cfprob.model.mechanisms import Equation, Law

__all__ = ["Extent", "beyond_the_data", "blind_spot", "extent_of"]

# A value is far outside the data when it passes their range by this share of its width.
FAR = 0.1
# Standardised parents are collinear when some mixture of them has less variance than this.
COLLINEAR = 1e-8
# A random setting is judged at its median and this many standard deviations either side.
RANDOM_REACH = 1.0


@dataclass(frozen=True)
class Extent:
    """A column's range and mean and, if its values are labels, the codes of those that it never took."""

    low: float
    high: float
    mean: float
    unseen: tuple[float, ...] = ()

    def excludes(self, values: np.ndarray) -> np.ndarray:
        margin = FAR * (self.high - self.low)
        return (values < self.low - margin) | (values > self.high + margin)


def extent_of(column: np.ndarray, domain: Domain) -> Extent:
    seen = column[~gaps] if (gaps := np.isnan(column)).any() else column
    if domain.labels is None:
        return Extent(float(seen.min()), float(seen.max()), float(seen.mean()))
    return Extent(domain.low, domain.high, float(seen[0]), tuple(np.setdiff1d(domain.codes, seen).tolist()))


def blind_spot(sample: Sample, rng: np.random.Generator) -> str | None:
    """Why the rows cannot tell the effects of the parents apart, if they cannot."""
    if len(sample.parents) < 2:
        return None
    part = sample.thinned(rng)
    coordinates = coordinates_of(part)
    points = coordinates.of(part.inputs, len(part))
    varying = np.flatnonzero(np.ptp(points, axis=1))
    sizes, directions = np.linalg.eigh(np.atleast_2d(np.corrcoef(points[varying])))
    tangled = varying[(np.abs(directions[:, sizes < COLLINEAR]) > 1e-3).any(1)]
    if len(tangled):
        names = ", ".join(dict.fromkeys(sample.parents[source] for source in coordinates.source[tangled]))
        return f"{names} move together exactly in the data, which cannot tell their effects on {sample.name} apart"
    if all(domain.finite for domain in sample.parent_domains):
        rows = sample.merged().inputs
        seen, possible = np.unique(rows, axis=1).shape[1], np.prod([float(len(np.unique(row))) for row in rows])
        if seen < possible:
            return (
                f"the data show only {seen:,} of the {possible:,.0f} settings of the parents of {sample.name}; "
                "at the others its law is extrapolated"
            )
    return None


def beyond_the_data(question: Question, extents: Mapping[str, Extent]) -> Iterator[tuple[str, np.ndarray]]:
    """Each warning, with the cases that it is for.

    Raises:
        QueryError: A fitted law would have to read a label that the data never showed.
    """
    for term in question.terms:
        laws = (node for node in term.nodes.values() if isinstance(node.variable.mechanism, FittedLaw))
        # The factual inputs of a law matter only when its noise is carried to another world, or it is not observed.
        needed = (n for n in laws if n.key not in term.evidence or len(term.copies[n.variable.name]) > 1)
        for name, key in dict.fromkeys(pair for node in needed for pair in node.inputs.items()):
            node = term.nodes[key]
            values = _typical(node, term, extents) if node.imposed_on else term.evidence.get(key)
            if values is None or name not in extents:
                continue
            extent, domain = extents[name], question.model.variables[name].domain
            for code in np.intersect1d(values, extent.unseen)[:1] if extent.unseen else ():
                seen = [label for at, label in enumerate(domain.labels or ()) if at not in extent.unseen]
                hint = did_you_mean(domain.text(code), seen) or f"; the data hold {', '.join(seen[:10])}"
                raise QueryError(f"the label {domain.text(code)!r} of {name!r} was never seen in the data{hint}")
            if (far := np.atleast_2d(extent.excludes(values)).any(0)).any():
                how = "is set" if node.imposed_on else "is observed"
                yield (
                    f"{name} {how} far outside the range of the data, {extent.low:.4g} to {extent.high:.4g}, "
                    "so the answer is an extrapolation",
                    np.broadcast_to(far, (term.cases,)),
                )


def _typical(node: Node, term: WorldTerm, extents: Mapping[str, Extent]) -> np.ndarray | None:
    """What a setting gives in each case, with any input that the case leaves open at its mean."""
    inputs = {}
    for parent, key in node.inputs.items():
        source = term.nodes[key].variable.name
        if key not in term.evidence and source not in extents:
            return None
        inputs[parent] = term.evidence[key] if key in term.evidence else np.array([extents[source].mean])
    mechanism = node.variable.mechanism
    with np.errstate(all="ignore"):
        if isinstance(mechanism, Equation):
            return np.atleast_1d(mechanism.evaluate(inputs))
        assert isinstance(mechanism, Law)
        return mechanism.given(inputs).from_noise(np.array([[-RANDOM_REACH], [0], [RANDOM_REACH]]))
