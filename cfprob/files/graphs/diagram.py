"""What every graph format comes down to."""

from dataclasses import dataclass

from cfprob.language.trees import ConfounderLine, EdgeLine, HiddenLine, Statement, VariableLine
from cfprob.model.scm import SCM

__all__ = ["Diagram", "Edge", "diagram_of", "diagram_statements"]

Edge = tuple[str, str]


@dataclass(frozen=True)
class Diagram:
    """Variables, their causes, the pairs that share a hidden cause, and the variables that have no column."""

    nodes: tuple[str, ...]
    directed: tuple[Edge, ...]
    bidirected: tuple[Edge, ...]
    hidden: frozenset[str]


def diagram_statements(diagram: Diagram) -> list[Statement]:
    mentioned = diagram.hidden.union(*diagram.directed, *diagram.bidirected)
    return [
        *(EdgeLine(*edge) for edge in diagram.directed),
        *(ConfounderLine(*edge) for edge in diagram.bidirected),
        *(HiddenLine(node) for node in diagram.nodes if node in diagram.hidden),
        *(VariableLine(node) for node in diagram.nodes if node not in mentioned),
    ]


def diagram_of(model: SCM) -> Diagram:
    """A model's graph. Parameters are the same in every case, so they are not causes and are left out."""
    parameters = {name for name, line in model.outline.definitions.items() if getattr(line, "parameter", False)}
    nodes = tuple(name for name in model.parents if name not in parameters)
    edges = tuple((cause, name) for name in nodes for cause in model.parents[name] if cause not in parameters)
    return Diagram(nodes, edges, model.confounded, frozenset(model.outline.hidden))
