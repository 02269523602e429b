"""From a story's statements to its model and query."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeVar

from cfprob.errors import ModelError, QueryError
from cfprob.language import trees
from cfprob.language.printing import expression_text
from cfprob.language.trees import Constant, Expression, Name, Operation, Term
from cfprob.model.scm import SCM
from cfprob.problems.problem import Problem
from cfprob.problems.stories.equations import Influence, equation, joined, negated, state_expression, yes_or_no
from cfprob.problems.stories.events import Events, State
from cfprob.problems.stories.logic import Formula, phrases_in
from cfprob.problems.stories.phrases import Phrase
from cfprob.problems.stories.sentences import Sentence, Unreadable
from cfprob.problems.stories.statements import Arrow, Observation, Outcome, Prior, Rule, Setting, Statement, Unobserved

__all__ = ["CyclicStory", "assemble"]

Kind = TypeVar("Kind")
Edge = tuple[str, str]
COMPLETE = "the story is complete: an event with a rule has no other causes, and events without one are independent"
# Enough rounds of comparing neighbours to tell apart the small graphs that stories restate.
SHAPE_ROUNDS = 3
# So that the complement of 0.7 is written 0.3, and not 0.30000000000000004.
DECIMALS = 15


class CyclicStory(ModelError):
    """An event is among its own causes."""


def assemble(statements: Sequence[tuple[Sentence, Statement]]) -> Problem:
    story = _Story(statements)
    lines = story.model_lines()
    query = story.query()
    return Problem(
        SCM(lines),
        query,
        (COMPLETE, *story.assumptions, *story.events.readings),
        tuple(story.events.warnings),
    )


@contextmanager
def _reading(sentence: Sentence) -> Iterator[None]:
    try:
        yield
    except Unreadable as reason:
        raise sentence.unreadable(reason) from None


def _expression(formula: Formula, leaf: Callable[[Phrase], Expression]) -> Expression:
    if isinstance(formula, Phrase):
        return leaf(formula)
    parts = [_expression(part, leaf) for part in formula.parts]
    return negated(parts[0]) if formula.operator == "not" else joined(formula.operator, parts)


class _Story:
    def __init__(self, statements: Sequence[tuple[Sentence, Statement]]) -> None:
        self._statements = statements
        rules = [[*phrases_in(rule.cause), rule.effect] for _, rule in self._all(Rule)]
        self.events = Events(rules or [[arrow.cause, arrow.effect] for _, arrow in self._all(Arrow)])
        self.assumptions: list[str] = []
        self._parents: dict[str, dict[str, None]] = defaultdict(dict)

    def _all(self, kind: type[Kind]) -> list[tuple[Sentence, Kind]]:
        return [(sentence, statement) for sentence, statement in self._statements if isinstance(statement, kind)]

    def model_lines(self) -> list[trees.Statement]:
        influences = self._influences()
        self._add_arrows(set(influences))
        priors = self._priors()
        if not self.events.names:
            for sentence, observation in self._all(Observation):
                if observation.bare:
                    raise sentence.unreadable(_NO_KNOWN_FORM)
            raise ModelError("the story does not say what causes what; write rules such as 'A causes B'")
        causes = {parent for parents in self._parents.values() for parent in parents}
        self.events.warn_of_near_names(
            sorted(self.events.names, key=lambda name: name in self._parents),
            (name for name in influences if name not in causes),
        )
        lines: list[trees.Statement] = []
        for name in self._in_causal_order():
            if name in influences:
                own_lines, assumptions = equation(name, influences[name])
                lines += own_lines
                self.assumptions += assumptions
            elif name in priors and name not in self._parents:
                lines.append(trees.LawLine(name, Operation("Bernoulli", (Constant(priors[name]),))))
            else:
                lines += [yes_or_no(name), *(trees.EdgeLine(parent, name) for parent in self._parents.get(name, ()))]
        for name, probability in priors.items():
            if name in self._parents:  # Its probability constrains its causes.
                chance = Term("P", _event(State(name, True)))
                lines.append(trees.AssumeLine(Operation("=", (chance, Constant(probability)))))
        return lines

    def _influences(self) -> dict[str, list[Influence]]:
        influences = defaultdict(list)
        for sentence, rule in self._all(Rule):
            with _reading(sentence):
                cause = _expression(rule.cause, lambda phrase: state_expression(self.events.define(phrase)))
                effect = self.events.define(rule.effect)
            self._parents[effect.name].update((self.events.define(p).name, None) for p in phrases_in(rule.cause))
            influences[effect.name].append(Influence(cause, rule.role, effect.occurs, rule.effect.denied))
        for (_, before), (sentence, rule) in pairwise(self._all(Rule)):
            if rule.cause is before.cause:  # A later item in a list of effects.
                with _reading(sentence):
                    self.events.check_for_hidden_rule(rule.effect)
        return influences

    def _add_arrows(self, ruled: set[str]) -> None:
        """Bare edges either restate the rules' graph, perhaps under other names, or add causes with no known rule."""
        arrows = self._all(Arrow)
        phrases = [phrase for _, arrow in arrows for phrase in (arrow.cause, arrow.effect)]
        edges = {(parent, name) for name, parents in self._parents.items() for parent in parents}
        labelled = {(" ".join(arrow.cause.surface), " ".join(arrow.effect.surface)) for _, arrow in arrows}
        same_names = all(self.events.has_wording(phrase) for phrase in phrases)
        if not same_names and _shape(labelled) == _shape(edges):
            self.assumptions.append("the sentences about direct effects restate the rules' graph in other words")
            arrows = []
        for sentence, arrow in arrows:
            with _reading(sentence):
                cause, effect = (self._arrow_end(phrase, bool(ruled)) for phrase in (arrow.cause, arrow.effect))
                if effect in ruled and cause not in self._parents[effect]:
                    raise Unreadable(f"the rules for '{effect}' do not say what '{cause}' does to it")
            self._parents[effect][cause] = None
        labels = {phrase.surface for phrase in phrases}
        for sentence, unobserved in self._all(Unobserved):
            if unobserved.event.surface not in labels:
                with _reading(sentence):
                    self.events.resolve(unobserved.event)

    def _arrow_end(self, phrase: Phrase, has_rules: bool) -> str:
        if state := self.events.find(phrase):
            return state.name
        if has_rules and self.events.shares_words(phrase):
            raise Unreadable(f"it is unclear which event of the rules '{phrase.text}' is; use the rules' own words")
        return self.events.define(phrase).name

    def _priors(self) -> dict[str, float]:
        priors: dict[str, float] = {}
        for sentence, prior in self._all(Prior):
            with _reading(sentence):
                state = self.events.resolve(prior.event)
                probability = prior.probability if state.occurs else round(1 - prior.probability, DECIMALS)
                if round(priors.setdefault(state.name, probability) - probability, DECIMALS):
                    raise Unreadable(f"'{state.name}' already has the probability {priors[state.name]:g}")
        return priors

    def _in_causal_order(self) -> list[str]:
        try:
            return list(TopologicalSorter({n: self._parents.get(n, {}) for n in self.events.names}).static_order())
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            raise CyclicStory(f"the story is cyclic, so it defines no outcome: {circle}") from None

    def query(self) -> str:
        evidence = tuple(dict.fromkeys(self._evidence()))
        outcomes = self._all(Outcome)
        if not outcomes:
            raise QueryError("the story asks no question; end it with one such as 'Would Y occur if not X?'")
        if len(outcomes) > 1:
            raise QueryError(f'the story asks a second question, "{outcomes[1][0].text}"; ask one at a time')
        world = self._world(self._all(Setting))
        sentence, outcome = outcomes[0]
        with _reading(sentence):
            event = _expression(outcome.event, lambda phrase: _event(self.events.resolve(phrase), world))
        match event:
            case Operation("=", (variable, Constant(1))):
                event = variable
        return expression_text(Term("E", event, evidence))

    def _evidence(self) -> Iterator[Expression]:
        for sentence, observation in self._all(Observation):
            fact = observation.fact
            for part in fact.parts if not isinstance(fact, Phrase) and fact.operator == "and" else [fact]:
                try:
                    yield _expression(part, lambda phrase: _event(self.events.resolve(phrase)))
                except Unreadable as reason:
                    raise sentence.unreadable(
                        f"{_NO_KNOWN_FORM}, and {reason}" if observation.bare else reason
                    ) from None

    def _world(self, settings: Iterable[tuple[Sentence, Setting]]) -> tuple[trees.Setting, ...]:
        values: dict[str, Expression] = {}
        for sentence, setting in settings:
            with _reading(sentence):
                for name, value in self._values(sentence, setting):
                    if values.setdefault(name, value) != value:
                        raise Unreadable(f"'{name}' is supposed both ways; state a fact with 'We observed'")
        return tuple(trees.Setting(name, value) for name, value in values.items())

    def _values(self, sentence: Sentence, setting: Setting) -> list[tuple[str, Expression]]:
        if setting.instead_of:
            states = self.events.resolve_contrast(setting.event, setting.instead_of)
            return [(state.name, Constant(int(state.occurs))) for state in states]
        state = self.events.resolve(setting.event)
        if setting.as_under is None:
            return [(state.name, Constant(int(state.occurs)))]
        if setting.event.denied:
            raise Unreadable("an event that keeps its value from another world takes no 'not'")
        return [(state.name, Name(state.name, self._world((sentence, inner) for inner in setting.as_under)))]


_NO_KNOWN_FORM = "it is not a rule such as 'A causes B', a probability, or a question"


def _event(state: State, world: tuple[trees.Setting, ...] = ()) -> Expression:
    return Operation("=", (Name(state.name, world), Constant(int(state.occurs))))


def _shape(edges: set[Edge]) -> Counter[int]:
    """A summary of a graph that does not depend on its names, by colour refinement."""
    colours = {name: 0 for edge in edges for name in edge}
    for _ in range(SHAPE_ROUNDS):
        around = defaultdict(list)
        for cause, effect in edges:
            around[cause].append((0, colours[effect]))
            around[effect].append((1, colours[cause]))
        colours = {name: hash(tuple(sorted(neighbours))) for name, neighbours in around.items()}
    return Counter(colours.values())
