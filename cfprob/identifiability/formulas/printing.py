"""Formulas as text and as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from cfprob.identifiability.formulas.regimes import Regime
from cfprob.identifiability.formulas.trees import (
    Arithmetic,
    Assignment,
    Draw,
    Formula,
    Function,
    Index,
    Linear,
    Mean,
    Probability,
    Product,
    Ratio,
    Sum,
    Value,
    factors_of,
)
from cfprob.language.printing import quote_name
from cfprob.language.trees import Constant, Expression, Name, Operation, substitute
from cfprob.model.domains import Domain
from cfprob.model.mechanisms import StatedEquation, StatedLaw
from cfprob.model.relabelling import readable

__all__ = ["formula_latex", "formula_text"]

_LATEX_ESCAPES = {"\\": r"\backslash{}", "^": r"\wedge{}", "~": r"\sim{}", " ": r"\ "}
_LATEX_OPERATORS = {
    "*": r"\cdot",
    "<=": r"\le",
    ">=": r"\ge",
    "!=": r"\ne",
    "==": "=",
    "%": r"\bmod",
    "**": r"\uparrow",
}
_TOKEN = re.compile(r'`[^`]*`|"(?:[^"\\]|\\.)*"|\d[\d.]*(?:e[-+]?\d+)?|\w+|\*\*|[<>!=]=|\S')
_SLOT = re.compile(r"slot_(\d+)_")


def formula_text(formula: Formula, regimes: Sequence[Regime], domains: Mapping[str, Domain]) -> str:
    return _Text(regimes, domains).show(formula, {})


def formula_latex(formula: Formula, regimes: Sequence[Regime], domains: Mapping[str, Domain]) -> str:
    return _Latex(regimes, domains).show(formula, {})


class _Text:
    """`scope` gives the symbol of each bound index: its variable's name, with primes to keep it apart."""

    bar, times = " | ", " * "

    def __init__(self, regimes: Sequence[Regime], domains: Mapping[str, Domain]) -> None:
        self.regimes, self.domains = regimes, domains

    def word(self, name: str) -> str:
        return quote_name(name)

    def source(self, text: str) -> str:
        return text

    def bracket(self, text: str) -> str:
        return f"({text})"

    def total(self, symbols: str, body: str, finite: bool) -> str:
        return f"{'sum' if finite else 'integral'}_{{{symbols}}} {body}"

    def ratio(self, formula: Ratio, scope: Mapping[Index, str]) -> str:
        above, below = (self.show(part, scope) for part in (formula.numerator, formula.denominator))
        above = self.bracket(above) if _is_open(formula.numerator) else above
        return f"{above} / {below if isinstance(formula.denominator, Probability | Mean) else self.bracket(below)}"

    def show(self, formula: Formula, scope: Mapping[Index, str]) -> str:
        match formula:
            case Probability(outcomes, given, regime):
                return f"P({self._assignment(outcomes, scope)}{self._given(given, regime, scope, outcomes)})"
            case Mean(outcome, events, given, regime):
                condition = self._given(given, regime, scope)
                if outcome is None:
                    return f"P({', '.join(self._expression(event) for event in events)}{condition})"
                return f"E({self._expression(Operation('*', (outcome, *events)) if events else outcome)}{condition})"
            case Function(expression, inputs, is_outcome):
                text = self._filled(expression, inputs, scope)
                return f"[{text}]" if not is_outcome else self.bracket(text) if " " in text else text
            case Draw():
                return self._draw(formula, scope)
            case Sum(indices, body):
                inner = dict(scope)
                for index in indices:
                    symbol = self.word(index.variable)
                    while symbol in inner.values():
                        symbol += "'"
                    inner[index] = symbol
                symbols = ", ".join(inner[index] for index in indices)
                return self.total(symbols, self.show(body, inner), all(index.domain.discrete for index in indices))
            case Product(factors):
                ordered = sorted(factors, key=lambda factor: (_is_open(factor), isinstance(factor, Mean | Function)))
                texts = [self.show(factor, scope) for factor in ordered]
                return (
                    self.times.join(
                        self.bracket(text) if _is_open(f) and (at < len(texts) - 1 or not isinstance(f, Sum)) else text
                        for at, (f, text) in enumerate(zip(ordered, texts, strict=True))
                    )
                    or "1"
                )
            case Ratio():
                return self.ratio(formula, scope)
            case Linear(weights, parts):
                names = [Name(str(position)) for position in range(len(parts))]
                return self.show(Arithmetic(_weighted(weights, names), parts), scope) if parts else "0"
        texts = [self.show(part, scope) for part in formula.parts]
        if isinstance(formula.expression, Name):
            return texts[int(formula.expression.name)]
        closed = [isinstance(part, Probability | Mean | Function) or not factors_of(part) for part in formula.parts]
        slots = {str(at): text if closed[at] else self.bracket(text) for at, text in enumerate(texts)}
        return self._with_slots(formula.expression, slots)

    def _value(self, name: str, value: Value, scope: Mapping[Index, str]) -> str:
        if isinstance(value, Index):
            return scope[value]
        domain = self.domains.get(name)
        return self.word(domain.text(value)) if domain and domain.labels else f"{value + 0.0:.12g}"

    def _assignment(self, assignment: Assignment, scope: Mapping[Index, str]) -> str:
        texts = []
        for name, value in assignment:
            own = isinstance(value, Index) and value.variable == name
            texts.append(("" if own else f"{self.word(name)}=") + self._value(name, value, scope))
        return ", ".join(texts)

    def _given(self, given: Assignment, regime: int, scope: Mapping[Index, str], outcomes: Assignment = ()) -> str:
        forced, shown = self.regimes[regime].forced, dict(given + outcomes)
        settings = [self._assignment(tuple(entry for entry in given if entry[0] in forced), scope)]
        settings += [self.word(name) + self.source("=any") for name in forced if name not in shown]
        texts = [f"{self.word('do')}({', '.join(filter(None, settings))})"] if any(settings) else []
        texts += filter(None, [self._assignment(tuple(entry for entry in given if entry[0] not in forced), scope)])
        return self.bar + ", ".join(texts) if texts else ""

    def _draw(self, draw: Draw, scope: Mapping[Index, str]) -> str:
        target = self._assignment(((draw.variable, draw.value),), scope)
        match draw.mechanism:
            case StatedEquation(expression):
                value = self._value(draw.variable, draw.value, scope)
                return f"[{value} = {self.bracket(self._filled(expression, draw.inputs, scope))}]"
            case StatedLaw(family, arguments):
                return f"P({target}; {self._filled(Operation(family, arguments), draw.inputs, scope)})"
        return f"P({target}{self.bar if draw.inputs else ''}{self._assignment(draw.inputs, scope)})"

    def _expression(self, expression: Expression) -> str:
        return self.source(readable(expression, self.domains))

    def _filled(self, expression: Expression, inputs: Assignment, scope: Mapping[Index, str]) -> str:
        return self._with_slots(expression, {key: self._value("", value, scope) for key, value in inputs})

    def _with_slots(self, expression: Expression, texts: Mapping[str, str]) -> str:
        keys = list(texts)
        slotted = substitute(expression, lambda name: Name(f"slot_{keys.index(name.name)}_"))
        return _SLOT.sub(lambda found: texts[keys[int(found[1])]], self._expression(slotted))


class _Latex(_Text):
    bar, times = r" \mid ", r" \, "

    def word(self, name: str) -> str:
        escaped = re.sub(r"[\\^~ #$%&_{}]", lambda found: _LATEX_ESCAPES.get(found[0], "\\" + found[0]), name)
        return name if len(name) == 1 and name.isalpha() else rf"\mathit{{{escaped}}}"

    def source(self, text: str) -> str:
        def token(found: re.Match[str]) -> str:
            text = found[0]
            if _SLOT.fullmatch(text) or text[0].isdigit():
                return text
            if text[0] in '`"' or text[0].isalpha() or text[0] == "_":
                word = self.word(text.strip('`"'))
                return rf"\;{word}\;" if text in ("and", "or", "not", "if", "else") else word
            return "\\" + text if text in "{}" else _LATEX_OPERATORS.get(text, text)

        return _TOKEN.sub(token, text)

    def bracket(self, text: str) -> str:
        return rf"\left({text}\right)"

    def total(self, symbols: str, body: str, finite: bool) -> str:
        return rf"\{'sum' if finite else 'int'}_{{{symbols}}} {body}"

    def ratio(self, formula: Ratio, scope: Mapping[Index, str]) -> str:
        return rf"\frac{{{self.show(formula.numerator, scope)}}}{{{self.show(formula.denominator, scope)}}}"


def _is_open(formula: Formula) -> bool:
    """Whether what follows the formula could be read as part of it."""
    return any(isinstance(factor, Sum | Ratio | Linear) for factor in factors_of(formula))


def _weighted(weights: Sequence[float], names: Sequence[Name]) -> Expression:
    parts: list[Expression] = []
    for weight, name in zip(weights, names, strict=True):
        part = name if abs(weight) == 1 else Operation("*", (Constant(abs(weight)), name))
        parts.append(part if weight > 0 else Operation("neg", (part,)))
    return parts[0] if len(parts) == 1 else Operation("+", tuple(parts))
