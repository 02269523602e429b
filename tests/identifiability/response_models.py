"""Random confounded models written out as response functions, with the rank test. They share no code with cfprob."""

import itertools
import string
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

HIDDEN_STATES = 5
COMPLEX_STEP = 1e-20


@dataclass
class ResponseModel:
    sizes: dict
    parents: dict
    confounded: list
    seed: int

    @property
    def text(self):
        lines = [f"{name} in 0..{size - 1}" for name, size in self.sizes.items()]
        lines += [f"{parent} -> {name}" for name, parents in self.parents.items() for parent in parents]
        return "\n".join(lines + [f"{a} <-> {b}" for a, b in self.confounded])

    @cached_property
    def functions(self):
        """For each variable, every function of its parents, as a row of outputs."""
        settings = {name: int(np.prod([self.sizes[p] for p in parents])) for name, parents in self.parents.items()}
        return {n: np.array(list(itertools.product(range(size), repeat=settings[n]))) for n, size in self.sizes.items()}

    @cached_property
    def logits(self):
        rng = np.random.default_rng(self.seed)
        shapes = [(HIDDEN_STATES,)] * len(self.confounded)
        for name, functions in self.functions.items():
            shapes.append((*(HIDDEN_STATES for pair in self.confounded if name in pair), len(functions)))
        return [1.5 * rng.normal(size=shape) for shape in shapes]

    def chances(self, logits=None):
        """The probability of each combination of functions."""
        tables = [np.exp(part) / np.exp(part).sum(-1, keepdims=True) for part in logits or self.logits]
        hidden = dict(zip(self.confounded, string.ascii_uppercase, strict=False))
        axes = [*hidden.values(), *("".join(h for p, h in hidden.items() if n in p) + n for n in self.sizes)]
        return np.einsum(f"{','.join(axes)}->{''.join(self.sizes)}", *tables, optimize="greedy").ravel()

    def value(self, name, settings=()):
        """A variable for each combination of functions. A setting is a number or a `(name, settings)` pair."""
        shape = [len(functions) for functions in self.functions.values()]
        if name in (forced := dict(settings)):
            return (
                self.value(*forced[name]) if isinstance(forced[name], tuple) else np.full(np.prod(shape), forced[name])
            )
        row = 0
        for parent in self.parents[name]:
            row = row * self.sizes[parent] + self.value(parent, settings)
        return self.functions[name][np.indices(shape)[list(self.sizes).index(name)].ravel(), row]

    def cells(self, do=()):
        return np.ravel_multi_index([self.value(name, do) for name in self.sizes], list(self.sizes.values()))

    def table(self, do=()):
        frame = pd.DataFrame(itertools.product(*map(range, self.sizes.values())), columns=list(self.sizes))
        frame["share"] = np.bincount(self.cells(do), self.chances(), len(frame))
        return frame[frame.share > 0]

    def holds(self, events):
        return np.all([self.value(name, settings) == value for name, settings, value in events] or [True], axis=0)

    def probability(self, outcome, given, chances=None):
        chances = self.chances() if chances is None else chances
        return (chances * self.holds(outcome + given)).sum() / (chances * self.holds(given)).sum()

    def passes_rank_test(self, outcome, given, regimes):
        """Whether the query's gradient lies in the row space of the Jacobian of the tables."""
        rng, cells = np.random.default_rng(self.seed), [self.cells(do) for do in regimes]
        size = int(np.prod(list(self.sizes.values())))
        above, below = self.holds(outcome + given), self.holds(given)
        rows, slopes = [], []
        for _ in range(sum(len(np.unique(part)) for part in cells) + 6):
            moved = self.chances([part + 1j * COMPLEX_STEP * rng.normal(size=part.shape) for part in self.logits])
            rows.append(np.concatenate([np.bincount(part, moved.imag, size) for part in cells]) / COMPLEX_STEP)
            slopes.append(((moved * above).sum() / (moved * below).sum()).imag / COMPLEX_STEP)
        fitted = np.array(rows) @ np.linalg.lstsq(np.array(rows), slopes, rcond=1e-11)[0]
        return bool(np.abs(fitted - slopes).max() < 1e-9)


def random_model(seed, names="abcd"):
    rng = np.random.default_rng(seed)
    sizes = {name: 3 if name == "a" and rng.random() < 0.3 else 2 for name in names}
    parents = {
        name: sorted(rng.permutation(list(names[:at]))[: rng.integers(1, 3)].tolist()) for at, name in enumerate(names)
    }
    pairs = list(itertools.combinations(names, 2))
    return ResponseModel(sizes, parents, [pairs[at] for at in rng.permutation(len(pairs))[: rng.integers(4)]], seed)


def random_query(model, seed, rung):
    """An outcome and a condition that can happen, each a list of `(name, settings, value)`."""
    rng, names = np.random.default_rng([seed, rung]), list(model.sizes)

    def pick(options):
        return options[rng.integers(len(options))]

    def world(nested):
        chosen = sorted({pick(names[:-1]) for _ in range(rng.integers(1, 3))})
        inner = nested and rng.random() < 0.4
        return tuple((n, (n, world(False)) if inner and n == chosen[-1] else int(rng.integers(2))) for n in chosen)

    while True:
        worlds = [world(False)] if rung == 2 else [world(True), (), world(True)]
        events = [(names[-1], worlds[0], 1)]
        events += [(pick(names), pick(worlds), int(rng.integers(2))) for _ in range(rng.integers(3))]
        split = rng.integers(1, len(events) + 1)
        if model.holds(events[split:]).any():
            return events[:split], events[split:]


def query_text(outcome, given):
    def name_text(name, settings):
        parts = [f"{n}={name_text(*v) if isinstance(v, tuple) else v}" for n, v in settings]
        return name + (f"[{', '.join(parts)}]" if parts else "")

    sides = [", ".join(f"{name_text(n, s)}={v}" for n, s, v in side) for side in (outcome, given) if side]
    return f"P({' | '.join(sides)})"


def regimes_for(model, seed):
    """Observation alone, mostly; else an experiment on one variable, with or without it."""
    if seed % 3:
        return [()]
    name = "abc"[seed // 3 % 3]
    return [()] * (1 - seed % 2) + [((name, value),) for value in range(model.sizes[name])]
