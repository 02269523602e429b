"""Random models of a given shape.

A shape lists the variables in order: `chance`, `tendency` (with one parent), `tendency2`, `confounded`, or a rule such
as `a & !b | c`, whose letters are filled with earlier variables.
"""

import re
from collections.abc import Mapping, Sequence

from cfprob.evaluation.generators.draws import Draws
from cfprob.evaluation.oracle.binary_models import Chance, Model, Rule, Tendency, Values, Variable

TENDENCY_PARENTS = {"tendency": 1, "tendency2": 2, "confounded": 1}


def rule_terms(rule: str, names: Mapping[str, str]) -> tuple[Values, ...]:
    """
    >>> rule_terms("a & !b | c", {"a": "rain", "b": "roof", "c": "hose"})
    ({'rain': 1, 'roof': 0}, {'hose': 1})
    """
    return tuple(
        {names[slot]: int(not negated) for negated, slot in re.findall(r"(!?)(\w+)", term)} for term in rule.split("|")
    )


def random_model(shape: Sequence[str], draws: Draws) -> Model:
    """A model in which every variable bears on the last. The shape needs enough parent slots for that."""
    names = draws.tokens(len(shape))
    while True:
        model: list[Variable] = []
        for name, form in zip(names, shape, strict=True):
            model.append(_variable(name, form, model, draws))
        if {parent for variable in model for parent in variable.parents} == set(names[:-1]):
            return tuple(model)


def _variable(name: str, form: str, earlier: list[Variable], draws: Draws) -> Variable:
    if form == "chance":
        return Chance(name, draws.percent())
    confounded = form == "confounded"
    parents = draws.shuffled(cause.name for cause in earlier if isinstance(cause, Chance) or not confounded)
    if count := TENDENCY_PARENTS.get(form):
        return Tendency(name, tuple(parents[:count]), tuple(draws.percent() for _ in range(2**count)), confounded)
    return Rule(name, rule_terms(form, dict(zip("abcd", parents, strict=False))))


def descendants(model: Model, name: str) -> list[str]:
    reached = [name]
    for variable in model:
        if any(parent in reached for parent in variable.parents):
            reached.append(variable.name)
    return reached[1:]


def edges_of(model: Model) -> tuple[tuple[str, str], ...]:
    return tuple((parent, variable.name) for variable in model for parent in variable.parents)
