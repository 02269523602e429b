"""Causal diagrams over the observed variables, with everything else projected out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from cfprob.model.scm import SCM

__all__ = ["Diagram", "project", "reachable_within"]


def reachable_within(
    starts: Iterable[str], neighbours: Mapping[str, Iterable[str]], within: Collection[str]
) -> set[str]:
    """The starts and all that they lead to, never stepping outside `within`."""
    found = set(starts)
    pending = list(found)
    while pending:
        for name in neighbours[pending.pop()]:
            if name not in found and name in within:
                found.add(name)
                pending.append(name)
    return found


@dataclass(frozen=True, eq=False)
class Diagram:
    """`parents` lists causes before effects. `siblings` are the variables that share a hidden cause."""

    parents: Mapping[str, frozenset[str]]
    siblings: Mapping[str, frozenset[str]]

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.parents)}

    @cached_property
    def children(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.parents}
        for name, parents in self.parents.items():
            for parent in parents:
                found[parent].append(name)
        return found

    def ordered(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.position.__getitem__)

    def blanket(self, name: str, earlier: Collection[str]) -> list[str]:
        """What screens `name` off from the rest of `earlier`, an ancestral set: its district there, with parents."""
        district = reachable_within([name], self.siblings, earlier)
        return self.ordered(district.union(*(self.parents[member] for member in district)) - {name})

    def separated(self, left: Collection[str], right: Collection[str], given: Collection[str]) -> bool:
        """Whether `left` is independent of `right` given `given` in every model of the diagram (m-separation)."""
        if not left or not right:
            return True
        seen = {(name, False) for name in left}
        pending = list(seen)
        while pending:
            name, by_arrowhead = pending.pop()
            if name in right:
                return False
            steps = [] if name in given else [(child, True) for child in self.children[name]]
            if by_arrowhead == (name in given):
                steps += [(parent, False) for parent in self.parents[name]]
                steps += [(sibling, True) for sibling in self.siblings[name]]
            fresh = set(steps) - seen
            seen |= fresh
            pending += fresh
        return True


def project(model: SCM, observed: Collection[str], forced: Collection[str] = ()) -> Diagram:
    """The latent projection on `observed` and `forced`, where the forced variables have lost their own causes."""
    shared: dict[str, set[object]] = {name: set() for name in model.parents}
    for pair in model.outline.confounded:
        for name in pair:
            shared[name].add(pair)
    parents: dict[str, frozenset[str]] = {}
    kept = {*observed, *forced}
    hidden = set(model.parents) - kept
    sharing: dict[object, set[str]] = {}
    for name in (name for name in model.parents if name in kept):
        behind = set() if name in forced else reachable_within([name], model.parents, hidden)
        parents[name] = frozenset(p for member in behind for p in model.parents[member] if p in kept)
        # Nothing says that two forced variables were assigned independently, so they share a cause of their own.
        for cause in {None} if name in forced else (behind - {name}).union(*(shared[member] for member in behind)):
            sharing.setdefault(cause, set()).add(name)
    siblings: dict[str, set[str]] = {name: set() for name in parents}
    for group in set(map(frozenset, sharing.values())):
        for name in group:
            siblings[name] |= group
    return Diagram(parents, {name: frozenset(group - {name}) for name, group in siblings.items()})
