"""Random problems on binary variables, of the kinds whose programs are not linear, each with its true effect."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

import cfprob

NAMES = "abcde"
# Hidden causes, as pairs of places in a shuffled list of the variables.
SHAPES = {
    "chain of 4": [(0, 1), (1, 2), (2, 3)],
    "chain of 5": [(0, 1), (1, 2), (2, 3), (3, 4)],
    "tree of 5": [(0, 1), (1, 2), (2, 3), (2, 4)],
    "cycle of 4": [(0, 1), (1, 2), (2, 3), (3, 0)],
    "two districts": [(0, 1), (2, 3)],
}
KINDS = [*SHAPES, "empty cells", "selection", "measurement error", "two-state confounder"]
EDGE_CHANCE = 0.5
CAUSE_STATES = 3


@dataclass(frozen=True)
class Problem:
    model: cfprob.SCM
    query: str
    data: cfprob.Dataset
    truth: float


class Network:
    """A Bayesian network with random tables. Variables are added causes first."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.parents, self.laws = rng, dict[str, list[str]](), dict[str, np.ndarray]()

    def add(self, name: str, parents: list[str], states: int = 2) -> None:
        self.parents[name] = parents
        self.laws[name] = self.rng.dirichlet(np.full(states, 0.7), [self.laws[p].shape[-1] for p in parents])

    def joint(self, forced: Mapping[str, int]) -> pd.DataFrame:
        cells = itertools.product(*(range(law.shape[-1]) for law in self.laws.values()))
        rows, share = pd.DataFrame(cells, columns=list(self.laws)), 1.0
        for name, law in self.laws.items():
            own = law[tuple(rows[[*self.parents[name], name]].to_numpy().T)]
            share = share * ((rows[name] == forced[name]).to_numpy() if name in forced else own)
        return rows.assign(share=share)


def random_problem(kind: str, seed: int) -> Problem:
    rng, pairs = np.random.default_rng([KINDS.index(kind), seed]), SHAPES.get(kind, [(0, 1)])
    names = list(NAMES[: max(4, 1 + max(map(max, pairs)))])
    treatment, outcome = str(rng.choice(names[1:-1])), names[-1]
    network, shuffled = Network(rng), rng.permutation(names).tolist()
    causes = {f"u{place}": [shuffled[one], shuffled[other]] for place, (one, other) in enumerate(pairs)}
    lines = [f"{name} in {{0, 1}}" for name in names]
    if kind == "two-state confounder":
        causes = {"u0": [treatment, outcome, str(rng.choice([n for n in names[:-1] if n != treatment]))]}
        lines += ["hidden u0", "u0 in {0, 1}", *(f"u0 -> {name}" for name in causes["u0"])]
    else:
        lines += [" <-> ".join(pair) for pair in causes.values()]
    for cause in causes:
        network.add(cause, [], 2 if kind == "two-state confounder" else CAUSE_STATES)
    for place, name in enumerate(names):
        parents = [p for p in names[:place] if rng.random() < EDGE_CHANCE or (p, name) == (treatment, outcome)]
        network.add(name, [*parents, *(cause for cause in causes if name in causes[cause])])
        lines += [f"{parent} -> {name}" for parent in parents]
    effect = [(rows := network.joint({treatment: value}))["share"] @ rows[outcome] for value in (0, 1)]
    table, selected = _recorded(kind, network, names, lines)
    data = cfprob.Dataset(table, weight="share", population=True, selected=selected)
    return Problem(cfprob.SCM.parse("\n".join(lines)), f"ate({treatment}, {outcome})", data, effect[1] - effect[0])


def _recorded(kind: str, network: Network, names: list[str], lines: list[str]) -> tuple[pd.DataFrame, str | None]:
    """The table as this kind of study records it, and its selection. What the user knows of that joins `lines`."""
    first, second = network.rng.choice(names, 2, replace=False).tolist()
    if kind in ("empty cells", "selection"):
        network.add("kept", [first, second])
        network.laws["kept"] = network.laws["kept"] * 0.4 + [0, 0.6]
    if kind == "measurement error":
        network.add("reading", [first])
        network.laws["reading"] = np.array([[0.9, 0.1], [0.15, 0.85]])
        lines += [f"hidden {first}", f"reading ~ Bernoulli(0.85 if {first} else 0.1)"]
        names = ["reading" if name == first else name for name in names]
    rows = network.joint({})
    if kind == "empty cells":
        rows[first] = rows[first].where(rows["kept"] == 1)
    if kind == "selection":
        rows = rows[rows["kept"] == 1]
        lines += ["kept in {0, 1}", f"{first}, {second} -> kept"]
    table = rows.groupby(names, dropna=False, as_index=False)["share"].sum()
    return table.assign(share=table["share"] / table["share"].sum()), "kept == 1" if kind == "selection" else None
