"""From all the rules about one event to its mechanism."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cfprob.language.printing import quote_name
from cfprob.problems.stories.events import State
from cfprob.problems.stories.statements import Role

__all__ = ["Clause", "Influence", "equation", "joined", "negated", "state_clause"]


@dataclass(frozen=True)
class Clause:
    """An expression in the model language, with its outermost operator."""

    text: str
    operator: str = ""
    opposite: str | None = None

    @property
    def bracketed(self) -> str:
        return f"({self.text})" if self.operator in ("and", "or") else self.text


@dataclass(frozen=True)
class Influence:
    """One rule, seen from its effect. `occurs` is the state that it names, and `denied` whether it says 'not'."""

    cause: Clause
    role: Role
    occurs: bool
    denied: bool


def state_clause(state: State) -> Clause:
    clause = Clause(quote_name(state.name))
    return clause if state.occurs else negated(clause)


def negated(clause: Clause) -> Clause:
    if clause.opposite is not None:
        return Clause(clause.opposite)
    return Clause(f"not {clause.bracketed}", "not", None if clause.operator else clause.text)


def joined(operator: str, clauses: Iterable[Clause]) -> Clause:
    parts = list(dict.fromkeys(clauses))
    if len(parts) == 1:
        return parts[0]
    return Clause(f" {operator} ".join(p.text if p.operator == operator else p.bracketed for p in parts), operator)


def equation(name: str, influences: Sequence[Influence]) -> tuple[list[str], list[str]]:
    """The model's lines for one event, and what they assume.

    The event occurs when one of its causes does, all that it needs is there, and nothing prevents it. What the rules
    leave open goes to a new variable with an unknown law, so that the answer is open wherever that matters.
    """
    causing = [rule for rule in influences if rule.role == "causes"] or influences
    lead = next((rule for rule in causing if not rule.denied), causing[0])
    lines, assumptions = [], []

    def unknown(description: str) -> Clause:
        lines.append(f"{quote_name(description)} in {{0, 1}}")
        return Clause(quote_name(description))

    def having(role: Role, same_state: bool) -> list[Clause]:
        return [rule.cause for rule in influences if rule.role == role and (rule.occurs == lead.occurs) == same_state]

    causes = having("causes", True) + having("prevents", False) + list(map(negated, having("is needed for", False)))
    against = having("causes", False)
    conditions = having("is needed for", True) + list(map(negated, having("prevents", True)))
    if len(set(causes)) > 1:
        assumptions.append(f"any one of the rules for '{name}' is enough")
    if against:
        pro, con = joined("or", causes), joined("or", against)
        causes = [joined("and", [pro, joined("or", [negated(con), unknown(f"{name}: when its rules conflict")])])]
        if not all(rule.denied for rule in causing if rule.occurs != lead.occurs):
            causes.append(joined("and", [negated(pro), negated(con), unknown(f"{name}: when no rule applies")]))
    elif not causes and having("is needed for", True):
        causes = [unknown(f"{name}: its other causes")]
    elif not causes:
        assumptions.append(f"{State(name, lead.occurs)} holds whenever nothing prevents it")
    whole = joined("and", [joined("or", causes), *conditions] if causes else conditions)
    return [*lines, f"{quote_name(name)} = {(whole if lead.occurs else negated(whole)).text}"], assumptions
