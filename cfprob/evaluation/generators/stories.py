"""Yes-or-no stories in the style of CounterBench (Chen, Singh, Ma and Tang, arXiv 2502.11008)."""

from collections.abc import Iterator

from cfprob.evaluation.generators.draws import Draws
from cfprob.evaluation.generators.wiring import edges_of
from cfprob.evaluation.generators.wording import facts, listed, model_line, query_text
from cfprob.evaluation.items import Expected, Item, Question
from cfprob.evaluation.oracle.binary_models import Chance, Model, Query, Rule, Values, Variable, fitting_cases

STORY_TYPES = ("basic", "joint", "nested", "conditional", "backdoor")
EVENT_COUNTS = (5, 6, 7, 8, 9)


def story_items(size: int, draws: Draws) -> Iterator[Item]:
    """Five types against two labels repeat every ten items, so that any size is as balanced as it can be."""
    items = []
    for group in range(size):
        story_type, label = STORY_TYPES[group % 5], group % 2
        events = EVENT_COUNTS[(group // 10 + group) % 5]
        while True:
            model, query = _proposal(story_type, events, draws)
            if _outcomes(model, query) == {label} and _every_part_matters(model, query):
                break
        items.append(_item(model, query, story_type, label, group))
    yield from draws.shuffled(items)


def _outcomes(model: Model, query: Query) -> set[int]:
    return {case.imagined[query.outcome] for case in fitting_cases(model, query)}


def _every_part_matters(model: Model, query: Query) -> bool:
    """The answer would change without the observation, and with the last supposition reversed."""
    answer = _outcomes(model, query)
    name, value = list(query.do.items())[-1]
    if query.evidence:
        return _outcomes(model, Query(query.outcome, query.do)) != answer
    return _outcomes(model, Query(query.outcome, {**query.do, name: 1 - value})) != answer


def _proposal(story_type: str, events: int, draws: Draws) -> tuple[Model, Query]:
    names = [token.capitalize() for token in draws.tokens(events)]
    observed = story_type in ("conditional", "backdoor")
    # Where there is a second root it comes first. It is the confounder of a backdoor story.
    cause = names[observed]
    model: list[Variable] = [Chance(names[0], 10 * draws.integer(1, 9))]
    if story_type == "conditional":
        model.append(Chance(cause, 50))
    elif story_type == "backdoor":
        model.append(Rule(cause, ({names[0]: 1},)))
    joins_at = draws.integer(2, events - 1) if observed else None
    for index in range(len(model), events):
        second = names[0] if index == joins_at else None
        if second is None and index > 1 and draws.integer(0, 2) == 0:
            second = draws.choice(names[: index - 1])
        model.append(_rule(names[index], names[index - 1], second, draws))

    do, evidence = {cause: 0}, {}
    if story_type in ("joint", "nested"):
        do[draws.choice(names[1:-1])] = draws.bit()
    if observed:
        evidence[draws.choice([names[0], *names[2:-1]])] = draws.bit()
    return tuple(model), Query(names[-1], do, evidence)


def _rule(name: str, first: str, second: str | None, draws: Draws) -> Rule:
    value = int(draws.integer(0, 2) > 0)
    if second is None:
        return Rule(name, ({first: value},))
    # A negated cause goes last, where the scope of its "not" is plain.
    return Rule(name, draws.choice([({second: 1, first: value},), ({second: 1}, {first: value})]))


def _events(values: Values) -> str:
    return " and ".join(name if value else f"not {name}" for name, value in values.items())


def _clause(rule: Rule) -> str:
    if len(rule.parents) == 1:
        ((cause, value),) = rule.terms[0].items()
        return f"{cause} causes {_events({rule.name: value})}"
    if len(rule.terms) == 1:
        return f"{_events(rule.terms[0])} together cause {rule.name}"
    return f"{' or '.join(map(_events, rule.terms))} causes {rule.name}"


def _story(model: Model, query: Query, story_type: str) -> str:
    *clauses, last = (_clause(variable) for variable in model if isinstance(variable, Rule))
    sentences = [f"We know that {', '.join(clauses)}, and {last}."]
    if story_type == "backdoor" and isinstance(confounder := model[0], Chance):
        sentences.append(f"{confounder.name}~Bern({confounder.percent / 100}).")
    if query.evidence:
        sentences.append(f"We observed {_events(query.evidence)}.")
    supposed = [_events({name: value}) for name, value in query.do.items()]
    if story_type == "nested":
        sentences.append(f"Assume {supposed[0]}, and based on this assumption, further suppose {supposed[1]}.")
        sentences.append(f"Would {query.outcome} occur?")
    else:
        contrast = "" if story_type == "joint" else f" instead of {next(iter(query.do))}"
        supposed.sort(key=lambda event: event.startswith("not "))
        sentences.append(f"Would {query.outcome} occur if {listed(supposed)}{contrast}?")
    return " ".join(sentences)


def _derivation(model: Model, query: Query) -> Iterator[str]:
    cases = list(fitting_cases(model, query))
    yield f"Extraction: {'; '.join(model_line(variable) for variable in model if isinstance(variable, Rule))}."
    if query.evidence:
        backgrounds = ", or when ".join(facts(case.background) for case in cases)
        yield f"Abduction: we would observe {_events(query.evidence)} only when {backgrounds}."
    yield f"Action: force that {facts(query.do)}."
    for imagined in dict.fromkeys(facts(case.imagined) for case in cases):
        yield f"Prediction: {imagined}."


def _item(model: Model, query: Query, story_type: str, label: int, group: int) -> Item:
    lines = (
        f"{variable.name} in {{0, 1}}"
        if isinstance(variable, Chance) and story_type != "backdoor"
        else model_line(variable)
        for variable in model
    )
    return Item(
        question=Question(
            kind="yes_no", text=_story(model, query, story_type), model="\n".join(lines), query=query_text(query)
        ),
        expected=Expected(values=(label,)),
        group=group,
        tags={"type": story_type, "events": str(len(model))},
        edges=edges_of(model),
        derivation="\n".join(_derivation(model, query)),
    )
