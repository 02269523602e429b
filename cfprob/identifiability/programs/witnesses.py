"""A point of the program, written out as a fully specified model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cfprob.identifiability.programs.expansion import distinct_rows, law_table
from cfprob.identifiability.programs.hidden_states import Draw
from cfprob.identifiability.programs.program import Mixture, Point, Slot
from cfprob.identifiability.programs.structure import Structure
from cfprob.language import trees
from cfprob.language.trees import Constant, Expression, Lookup, Name, Operation, Statement
from cfprob.model.mechanisms import Law
from cfprob.model.scm import SCM

__all__ = ["witnesses_of"]

# A mechanism with more settings of its parents is too long to write out.
MAX_SETTINGS = 20_000
# Weights are cut at this many decimals, so that the solver's rounding makes no states of its own.
DECIMALS = 14
# A table over this many states is easier to read than a chain of tests.
MAX_LISTED_STATES = 16


def witnesses_of(
    structure: Structure, slots: Sequence[Slot], points: Sequence[Point], draws: Sequence[Sequence[Draw]] = ((), ())
) -> tuple[SCM, ...] | None:
    """`draws` holds, for each point, the districts whose hidden causes have states of their own."""
    domains = structure.model.binder.domains
    rewritten = structure.free.union(slot.variable for slot in slots)
    if any(math.prod(domains[p].size for p in structure.parents[name]) > MAX_SETTINGS for name in rewritten):
        return None
    if any(structure.model.variables[name].mechanism and structure.district[name][1:] for name in structure.free):
        return None  # Its mechanism reads a shared cause that the program has replaced.
    return tuple(_Writer(structure, slots, *found).model() for found in zip(points, draws, strict=True))


def _categorical(weights: np.ndarray) -> Operation:
    return Operation("list", tuple(Constant(weight) for weight in (weights / weights.sum()).round(DECIMALS).tolist()))


class _Writer:
    """Each district gets a hidden noise whose states are response types. A slot that nothing read is constant."""

    def __init__(self, structure: Structure, slots: Sequence[Slot], point: Point, draws: Sequence[Draw]) -> None:
        self.draws = draws
        self.structure, self.variables, self.slots = structure, structure.model.variables, list(slots)
        self.taken, self.mixtures = set(self.variables), dict[tuple[str, ...], list[Mixture]]()
        for mixture in point.mixtures:
            self.mixtures.setdefault(structure.district[slots[mixture.slots[0]].variable], []).append(mixture)

    def model(self) -> SCM:
        structure, source = self.structure, self.structure.model
        rewritten = {name for name, variable in self.variables.items() if variable.mechanism is None}
        rewritten.update(
            n for district in self.mixtures for n in district if n in structure.free or not structure.coupling(n)
        )
        lines: list[Statement] = []
        for name, variable in self.variables.items():
            lines += [trees.HiddenLine(name)] * variable.hidden
            if name not in rewritten:
                lines += [
                    found[name] for found in (source.outline.domain_lines, source.outline.definitions) if name in found
                ]
                if isinstance(variable.mechanism, Law) and (variable.parents or variable.coupling_stated):
                    lines.append(trees.CouplingLine(name, variable.coupling or "rank"))
            elif name in structure.projected:
                lines += [variable.domain.line(name)] * (variable.domain_origin == "declared")
                lines.append(
                    trees.EquationLine(name, Constant(min(max(0.0, variable.domain.low), variable.domain.high)))
                )
            elif name == structure.district[name][0]:
                district = structure.district[name]
                lines += [self.variables[member].domain.line(member) for member in district]
                if draws := [draw for draw in self.draws if not draw.causes[0].isdisjoint(district)]:
                    lines += self._drawn(district, draws)
                elif structure.coupling(name) and len(district) == 1:
                    lines += self._coupled(name)
                else:
                    lines += self._typed(district)
        return SCM(lines, {name: mechanism for name, mechanism in source.mechanisms.items() if name not in rewritten})

    def _settings(self, name: str, read: Mapping[tuple[float, ...], object]) -> list[tuple[float, ...]]:
        codes = (self.variables[parent].domain.codes.tolist() for parent in self.structure.parents[name])
        return sorted({*itertools.product(*codes), *read})

    def _table(self, name: str, entries: Mapping[tuple[float, ...], Expression], default: Expression) -> Expression:
        settings, parents = self._settings(name, entries), self.structure.parents[name]
        values = tuple(entries.get(setting, default) for setting in settings)
        if len(set(values)) == 1:
            return values[0]
        domains = [self.variables[parent].domain for parent in parents]
        keys = tuple(tuple(d.decode(code) for d, code in zip(domains, setting, strict=True)) for setting in settings)
        return Lookup(tuple(Name(parent, backticked=True) for parent in parents), keys, values)

    def _coupled(self, name: str) -> Iterator[Statement]:
        size, laws = self.variables[name].domain.size, {}
        for mixture in self.mixtures.get((name,), ()):
            for slot, values in zip(mixture.slots, mixture.types.T, strict=True):
                laws[self.slots[slot].setting] = _categorical(np.bincount(values, mixture.weights, size))
        yield trees.LawLine(name, Operation("Categorical", (self._table(name, laws, _categorical(np.ones(size))),)))
        yield trees.CouplingLine(name, self.structure.coupling(name) or "rank")

    def _typed(self, district: tuple[str, ...]) -> Iterator[Statement]:
        mixtures = [*self.mixtures.get(district, ())]
        if district[0] not in self.structure.free:
            mixtures += self._unread_laws(district[0], mixtures)
        weights, columns = _glued(mixtures)
        own = {
            name: {self.slots[s].setting: c for s, c in columns.items() if self.slots[s].variable == name}
            for name in district
        }
        noises = dict.fromkeys(district, (self._fresh(district), np.arange(len(weights))))
        shared, law = noises[district[0]][0], _categorical(weights)
        if apart := self._independent_groups(district, own, len(weights)):
            names = [self._fresh(group) for group in apart]
            states = [same for _, same in apart.values()]
            for noise, (group, (first, same)) in zip(names, apart.items(), strict=True):
                yield from _noise_lines(noise, _categorical(np.bincount(same, weights)))
                noises.update(dict.fromkeys(group, (noise, first)))
            keys = tuple(itertools.product(*(range(same.max() + 1) for same in states)))
            given = (weights * np.equal(np.array(states).T, key).all(axis=1) for key in keys)
            rows = tuple(_categorical(row if row.any() else weights) for row in given)
            yield from _noise_lines(shared, Lookup(tuple(Name(n, backticked=True) for n in names), keys, rows))
            yield trees.CouplingLine(shared, "rank")
        elif len(weights) > 1:
            yield from _noise_lines(shared, law)
        for name in district:
            (noise, examples), domain = noises[name], self.variables[name].domain
            steps = {
                setting: _steps(noise, [domain.decode(c) for c in domain.codes[column[examples]]])
                for setting, column in own[name].items()
            }
            yield trees.EquationLine(name, self._table(name, steps, Constant(domain.decode(domain.codes[0]))))

    def _drawn(self, district: Sequence[str], draws: Sequence[Draw]) -> Iterator[Statement]:
        """A noise for each hidden cause, and response types that are drawn given the causes that reach a variable."""
        causes, entries = {}, {name: dict[tuple[float, ...], Expression]() for name in district}
        for draw in draws:
            if not draw.slots:
                causes[draw.causes[0]] = noise = self._fresh([name for name in district if name in draw.causes[0]])
                yield from _noise_lines(noise, _categorical(draw.laws))
                continue
            name, used = self.slots[draw.slots[0]].variable, draw.laws.reshape(-1, len(draw.types)).any(axis=0)
            noise, domain, keys = self._fresh([name]), self.variables[name].domain, np.ndindex(draw.laws.shape[:-1])
            laws = {key: _categorical(draw.laws[key][used]) for key in keys}
            read = tuple(Name(causes[cause], backticked=True) for cause in draw.causes)
            yield from _noise_lines(noise, Lookup(read, tuple(laws), tuple(laws.values())))
            yield trees.CouplingLine(noise, "rank")
            for slot, values in zip(draw.slots, draw.types[used].T, strict=True):
                entries[name][self.slots[slot].setting] = _steps(noise, list(map(domain.decode, domain.codes[values])))
        for name, steps in entries.items():
            domain = self.variables[name].domain
            yield trees.EquationLine(name, self._table(name, steps, Constant(domain.decode(domain.codes[0]))))

    def _independent_groups(
        self, district: Sequence[str], own: Mapping[str, Mapping[tuple[float, ...], np.ndarray]], states: int
    ) -> dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]]:
        """Where several hidden causes matter: the variables that only one reaches, and their different types."""
        causes, groups = self.structure.causes_in(district), {}
        for cause in causes:
            group = tuple(name for name in district if [other for other in causes if name in other] == [cause])
            first, same = distinct_rows([column for name in group for column in own[name].values()], states)
            if len(first) > 1:
                groups[group] = first, same
        return groups if len(groups) > 1 else {}

    def _unread_laws(self, name: str, mixtures: Sequence[Mixture]) -> list[Mixture]:
        read = {self.slots[slot].setting for mixture in mixtures for slot in mixture.slots}
        settings, found = [setting for setting in self._settings(name, {}) if setting not in read], []
        for setting, law in zip(
            settings, law_table(self.variables[name], np.array(settings)) if settings else (), strict=True
        ):
            self.slots.append(Slot(name, setting, len(law)))
            found.append(Mixture((len(self.slots) - 1,), np.arange(len(law))[:, None], law))
        return found

    def _fresh(self, names: Sequence[str]) -> str:
        name = "u_" + "_".join(names)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _noise_lines(name: str, weights: Expression) -> list[Statement]:
    return [trees.HiddenLine(name), trees.LawLine(name, Operation("Categorical", (weights,)))]


def _glued(mixtures: Sequence[Mixture]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """One law for all the blocks, got by laying each along the unit interval: its weights, and each slot's values."""
    laid = []
    for mixture in mixtures:
        first, same = distinct_rows(list(mixture.types.T), len(mixture.weights))
        tops = np.cumsum(np.bincount(same, mixture.weights))
        laid.append((mixture.slots, mixture.types[first], (tops / tops[-1]).round(DECIMALS)))
    cuts = np.unique(np.concatenate([[0.0, 1.0], *(tops for _, _, tops in laid)]))
    columns: dict[int, np.ndarray] = {}
    for slots, types, tops in laid:
        columns.update(zip(slots, types[np.searchsorted(tops, cuts[1:])].T, strict=True))
    return np.diff(cuts), columns


def _steps(noise: str, values: Sequence[float | str]) -> Expression:
    """The value for each state of the noise. Among many states there is a test only where it changes."""
    operands: list[Expression] = []
    for state, (value, following) in enumerate(itertools.pairwise(values)):
        if value != following:
            operands += [Constant(value), Operation("<=", (Name(noise, backticked=True), Constant(state)))]
    if len(operands) > 2 and len(values) <= MAX_LISTED_STATES:
        keys = tuple((state,) for state in range(len(values)))
        return Lookup((Name(noise, backticked=True),), keys, tuple(map(Constant, values)))
    return Operation("if", (*operands, Constant(values[-1]))) if operands else Constant(values[-1])
