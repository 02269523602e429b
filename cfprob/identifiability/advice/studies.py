"""Experiments and measurements that could narrow an answer, each with the width that it would leave."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product

from cfprob.errors import CfprobError, listed
from cfprob.findings import Experiment
from cfprob.identifiability.formulas.derivation import derive, named_variables, set_variables
from cfprob.identifiability.formulas.diagrams import project, reachable_within
from cfprob.identifiability.formulas.obstacles import Blocked, Obstacle
from cfprob.identifiability.formulas.regimes import Regime, regimes_of
from cfprob.inference.knowledge import missing_knowledge
from cfprob.inference.options import Options
from cfprob.inference.questions import Question
from cfprob.language.trees import ConfounderLine, EdgeLine, VariableLine
from cfprob.model.graphs import reachable
from cfprob.model.scm import SCM

__all__ = ["studies_to_run", "what_no_study_settles"]

# Printing an answer ranks its experiments, so each kind of work is limited.
MOST_DESIGNS = 12
MOST_PROGRAMS = 4
MOST_ARMS = 8
MOST_CELLS_FOR_WIDTHS = 64
# The solvers' rounding.
SAME_WIDTH = 1e-6

Widths = tuple[float | None, float | None]
SETTLED: Widths = (0.0, 0.0)


@dataclass
class _Planner:
    question: Question
    options: Options
    programs_left: int = MOST_PROGRAMS

    @property
    def model(self) -> SCM:
        return self.question.model

    @cached_property
    def held(self) -> tuple[Regime, ...]:
        return regimes_of(self.question.tables)

    @cached_property
    def targets(self) -> set[str]:
        return set[str]().union(*map(set_variables, self.question.terms))

    @cached_property
    def named(self) -> set[str]:
        return set[str]().union(*map(named_variables, self.question.terms))

    @cached_property
    def relevant(self) -> set[str]:
        return reachable(self.named, self.model.parents)

    @cached_property
    def visible(self) -> set[str]:
        return {name for name in self.relevant if not self.model.variables[name].hidden}

    @cached_property
    def recorded(self) -> set[str]:
        return {name for table in self.question.tables for name in (*table.columns, *table.do)}

    @cached_property
    def usual(self) -> set[str]:
        """What a new study would record: the same as the tables, and whatever the query names."""
        variables = self.model.variables
        unknown = {name for name in self.relevant if variables[name].mechanism is None}
        informative = reachable(unknown - self.visible, self.model.children) | unknown | self.recorded
        informative.update(parent for name in unknown for parent in variables[name].parents)
        return self.visible & informative & (self.recorded | self.named if self.recorded else self.visible)

    @cached_property
    def settable(self) -> set[str]:
        return self.visible.difference(self.options.cannot_set)

    @cached_property
    def obstacle(self) -> Obstacle | None:
        return self.obstacle_with(self.held)

    def ordered(self, names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self.model.parents if name in names)

    def obstacle_with(self, regimes: Sequence[Regime], question: Question | None = None) -> Obstacle | None:
        try:
            derive(question or self.question, regimes, use_stated=True)
        except Blocked as blocked:
            return blocked.obstacle
        return None

    def widths(self, forced: tuple[str, ...], measured: Collection[str]) -> Widths:
        # Tables that already have a formula must have left one of its strata empty, so they are no help.
        held = self.held if self.obstacle else ()
        if self.obstacle_with([*held, Regime(frozenset(measured).difference(forced), forced)]) is None:
            return SETTLED
        domains = [self.model.variables[name].domain for name in self.relevant]
        arms = [self.model.variables[name].domain for name in forced]
        finite = all(domain.finite for domain in arms) and all(self.model.variables[n].domain.finite for n in measured)
        cells = math.prod(domain.size for domain in domains if domain.finite)
        stated = any(not (v := self.model.variables[n]).domain.finite and v.mechanism for n in self.relevant)
        if stated or not finite or cells > MOST_CELLS_FOR_WIDTHS or math.prod(d.size for d in arms) > MOST_ARMS:
            return None, None
        if self.programs_left <= 0:
            return None, None
        self.programs_left -= 1
        from cfprob.identifiability.programs import widths_after

        settings = [dict(zip(forced, codes, strict=True)) for codes in product(*(d.codes.tolist() for d in arms))]
        shown = self.ordered(set(measured) - set(forced))
        try:
            return widths_after(self.question, self.options, settings, shown) or (None, None)
        except CfprobError:
            return None, None

    def is_held(self, forced: tuple[str, ...], measured: Collection[str]) -> bool:
        """Whether the tables already show this design."""
        arms = math.prod(d.size if (d := self.model.variables[name].domain).finite else math.inf for name in forced)
        return any(
            set(regime.forced) == set(forced)
            and set(measured) <= {*regime.measured, *forced}
            and (regime.arms is None or len(regime.arms) >= arms)
            for regime in self.held
        )

    def designs(self) -> Iterator[set[str]]:
        """The query's own settings first. Setting a cause or a mediator of them can stand in."""
        yield self.targets
        yield from ({name} for name in self.ordered(self.targets))
        causes = set[str]().union(*(self.model.parents[name] for name in self.targets))
        between = reachable_within(self.targets, self.model.children, self.relevant) - self.named
        blocking = set(self.obstacle.variables if self.obstacle else ()) - self.named
        yield from ({name} for name in self.ordered(blocking | between | causes))
        yield from (self.targets | {name} for name in self.ordered(between))

    def experiments(self) -> Iterator[Experiment]:
        designs = dict.fromkeys(self.ordered(design) for design in self.designs() if design and design <= self.settable)
        diagram, settling = project(self.model, self.usual), list[set[str]]()
        for forced in islice(designs, MOST_DESIGNS):
            # Setting what has no hidden cause shows no more than watching it does.
            watchable = self.obstacle and all(name in self.usual and not diagram.siblings[name] for name in forced)
            if self.is_held(forced, self.usual) or any(smaller < set(forced) for smaller in settling):
                continue
            if (watchable and self.is_held((), self.usual)) or not (shown := self.usual - set(forced)):
                continue
            widths = self.widths(forced, self.usual)
            settling += [set(forced)] if widths == SETTLED else []
            if widths[1] is not None or set(forced) <= self.targets:
                description = f"Randomise {listed(forced)}, and record {listed(self.ordered(shown))}."
                cost = sum(self.options.costs.get(name, 1.0) for name in forced)
                yield Experiment("randomise", description, forced, cost, *widths)

    def measurements(self) -> Iterator[Experiment]:
        if self.held and self.obstacle is None:
            yield self.more_data()
            return
        if self.usual and not self.is_held((), self.usual):
            names = self.ordered(self.usual)
            description = f"Record {listed(names)} in every case of a random sample, setting nothing."
            yield Experiment(
                "measure", description, names, self.price(self.usual - self.recorded), *self.widths((), names)
            )

    def new_variables(self) -> Iterator[Experiment]:
        unseen = self.ordered(self.relevant - self.usual)
        if not unseen or self.watching_settles(()):
            return
        enough: list[tuple[str, ...]] = [(name,) for name in unseen[:MOST_DESIGNS] if self.watching_settles([name])]
        for names in enough or ([unseen] if self.watching_settles(unseen) else []):
            description = f"Measure {listed(names)} as well, in the same cases as the rest."
            yield Experiment("measure", description, names, self.price(names), *SETTLED)

    def watching_settles(self, more: Collection[str]) -> bool:
        return self.obstacle_with([*self.held, Regime(frozenset({*self.usual, *more}))]) is None

    def more_data(self) -> Experiment:
        finite = all(self.model.variables[name].domain.finite for name in self.usual - self.named | self.targets)
        if finite:
            description = "Collect cases in the strata that are empty: the graph already gives a formula."
            return Experiment("measure", description, self.ordered(self.usual), 1.0, None, 0.0)
        description = "Assume smooth mechanisms with cfprob.fit: the graph gives a formula, but over continuous causes."
        return Experiment(
            "assume", description, self.ordered(self.usual), self.options.costs.get("assume", 1.0), *SETTLED
        )

    def confounders(self) -> Iterator[Experiment]:
        """Measuring what a `<->` stands for. Only the graph can judge that, since nothing is known of that cause."""
        pairs = [pair for pair in self.model.confounded if self.relevant.issuperset(pair)]
        if not pairs or self.watching_settles(()):
            return
        found = False
        for chosen in [*([pair] for pair in pairs[:MOST_DESIGNS]), *([pairs] if len(pairs) > 1 else [])]:
            if (found and len(chosen) > 1) or not self.settles_if_seen(chosen):
                continue
            found = True
            costs = self.options.costs
            cost = sum(costs.get(f"{a} <-> {b}", costs.get(f"{b} <-> {a}", 1.0)) for a, b in chosen)
            between = listed(
                f"{a} and {b}" if len(chosen) == 1 else f"{a} <-> {b}" for a, b in map(self.ordered, chosen)
            )
            names = self.ordered({name for pair in chosen for name in pair})
            # The cause may turn out to decide the treatment outright, so nothing is guaranteed.
            yield Experiment("measure", f"Find and measure every common cause of {between}.", names, cost, None, 0.0)

    def settles_if_seen(self, pairs: Sequence[tuple[str, str]]) -> bool:
        model, causes = self.model, {f"{a} <-> {b}": (a, b) for a, b in pairs}
        gone = {ConfounderLine(*ends) for pair in pairs for ends in (pair, pair[::-1])}
        lines = [line for line in model.statements if not (isinstance(line, ConfounderLine) and line in gone)]
        lines += [EdgeLine(cause, name) for cause, pair in causes.items() for name in pair]
        lines += map(VariableLine, causes)
        seen = replace(self.question, tables=()).with_model(SCM(lines, model.mechanisms, model.observed_domains))
        return self.obstacle_with([Regime(frozenset({*self.usual, *causes}))], seen) is None

    def price(self, measured: Collection[str]) -> float:
        return sum(self.options.costs.get(name, 0.0) for name in measured) or 1.0

    def every_study(self) -> list[Regime]:
        """Enough to give whatever experiments can: each district alone, with all else set that can be."""
        diagram, everything = project(self.model, self.relevant), frozenset(self.relevant)
        designs = {(), self.ordered(self.targets & self.settable)}
        for term in self.question.terms:
            free = set(term.copies) & everything
            for natural in (free, free - self.targets):
                districts = {frozenset(reachable_within([name], diagram.siblings, natural)) for name in natural}
                designs |= {
                    self.ordered(self.settable - district) for district in districts if diagram.siblings[min(district)]
                }
        return [*self.held, *(Regime(everything.difference(forced), forced) for forced in sorted(designs))]


def _lacks_a_mechanism(question: Question) -> bool:
    return any("mechanism" in missing_knowledge(term).values() for term in question.terms)


def _is_about_one_value(question: Question) -> bool:
    """One value has no weight in a continuous law, so no law that a study finds can say where that case goes."""
    return any(
        not node.domain.discrete and not node.variable.coupling and len(term.copies[node.variable.name]) > 1
        for term in question.terms
        for node in map(term.nodes.__getitem__, term.evidence)
        if node.variable.mechanism is None
    )


def studies_to_run(question: Question, options: Options) -> list[Experiment]:
    """Nothing where every law is stated, since the result of any study is then known already."""
    if not _lacks_a_mechanism(question) or _is_about_one_value(question):
        return []
    planner = _Planner(question, options)
    samples, experiments = list(planner.measurements()), list(planner.experiments())
    needed = [step for step in experiments if not any(_makes_needless(other, step) for other in experiments)]
    return [*samples, *needed, *planner.new_variables(), *planner.confounders()]


def _makes_needless(smaller: Experiment, larger: Experiment) -> bool:
    """Whether setting fewer of the same variables is known to leave no wider bounds."""
    pairs = (smaller.guaranteed_width, larger.guaranteed_width), (smaller.best_width, larger.best_width)
    no_wider = all(one is not None and one <= (other or 0.0) + SAME_WIDTH for one, other in pairs)
    return no_wider and set(smaller.variables) < set(larger.variables)


def what_no_study_settles(question: Question, options: Options) -> Experiment | None:
    """Why no experiments, however many, are sure to give one value; `None` if together they would."""
    if not _lacks_a_mechanism(question):
        names = tuple(dict.fromkeys(name for term in question.terms for name in missing_knowledge(term)))
        if not names:
            return None
        description = (
            f"No experiment can close the gap: every law is known, and no case shows {listed(names)} in two worlds."
        )
        return Experiment("none", description, names)
    planner = _Planner(question, options)
    if (obstacle := planner.obstacle_with(planner.every_study())) is None:
        return None
    barred = planner.ordered(planner.relevant.intersection(options.cannot_set))
    reason = f"{listed(barred)} cannot be set, and {obstacle}" if barred and obstacle.kind == "hedge" else obstacle
    return Experiment("none", f"No experiment can be sure to close the gap: {reason}.", obstacle.variables)
