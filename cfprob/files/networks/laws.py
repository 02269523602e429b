"""A Bayesian network as model lines. It says how often, and nothing of how two worlds are coupled."""

from itertools import product

from cfprob.files.networks.tables import Network
from cfprob.language.trees import Constant, Expression, LawLine, Lookup, Name, Operation, SetLine, Statement

__all__ = ["network_statements"]


def network_statements(network: Network) -> list[Statement]:
    statements: list[Statement] = []
    for name, table in network.completed().items():
        rows = tuple(Operation("list", tuple(map(Constant, row))) for row in table.rows)
        settings = tuple(product(*(network.states[parent] for parent in table.parents)))
        weights: Expression = Lookup(tuple(map(Name, table.parents)), settings, rows) if table.parents else rows[0]
        statements += [SetLine(name, network.states[name]), LawLine(name, Operation("Categorical", (weights,)))]
    return statements
