"""T1, the abduction discriminator: pairs of questions that differ in one observed fact, and so in their answers."""

from collections.abc import Iterator
from fractions import Fraction

from cfprob.evaluation.generators.draws import TOKEN, Draws
from cfprob.evaluation.generators.probability_items import probability_item
from cfprob.evaluation.generators.wiring import descendants, random_model
from cfprob.evaluation.items import Item
from cfprob.evaluation.oracle.binary_models import Model, Query
from cfprob.evaluation.oracle.response_types import truth_of

# Three times the scoring tolerance, so that no reply is near both the right answer and a wrong one.
CLEAR_GAP = Fraction(15, 100)

RULES = ("a & b", "a | b", "a & !b", "a & b | c", "a & !b | c", "a & !b | !a & b", "a & b | !a & c")


def abduction_items(size: int, draws: Draws) -> Iterator[Item]:
    for group in range(size // 2):
        # In one pair of three the evidence settles the outcome. In the others, chance remains.
        settled = group % 3 == 0
        while True:
            model, pair = _proposal(draws)
            truths = [truth for query in pair if (truth := truth_of(model, query))]
            certain = all(truth.lower in (0, 1) for truth in truths)
            if len(truths) == 2 and certain == settled and not unmet_conditions(model, pair):
                break
        for query, truth in zip(pair, truths, strict=True):
            shortcuts = {
                "interventional": float(_interventional(model, query)),
                "factual": float(query.evidence[query.outcome]),
            }
            yield probability_item(model, query, truth, group, shortcuts=shortcuts)


def _proposal(draws: Draws) -> tuple[Model, list[Query]]:
    model = random_model(["chance", "chance", "chance", draws.choice(RULES), draws.choice(RULES)], draws)
    cause, (middle, outcome) = model[0].name, (variable.name for variable in model[-2:])
    seen = {name: draws.bit() for name in draws.choice([(cause, outcome), (cause, middle, outcome)])}
    # The flipped fact is an effect of the cause, so it cannot just be carried over into the imagined world.
    flipped = draws.choice([name for name in descendants(model, cause) if name in seen])
    do = {cause: 1 - seen[cause]}
    return model, [Query(outcome, do, seen), Query(outcome, do, seen | {flipped: 1 - seen[flipped]})]


def _point(model: Model, query: Query) -> Fraction:
    truth = truth_of(model, query)
    if truth is None or truth.width:
        raise ValueError("the query has no single value")
    return truth.lower


def _interventional(model: Model, query: Query) -> Fraction:
    return _point(model, Query(query.outcome, query.do))


def unmet_conditions(model: Model, pair: list[Query]) -> list[str]:
    """What keeps a pair from telling abduction apart from its imitations. Only pairs with nothing unmet are used."""
    answers = [_point(model, query) for query in pair]
    doing = [_interventional(model, query) for query in pair]
    repeated = [Fraction(query.evidence[query.outcome]) for query in pair]

    def both_miss(guesses: list[Fraction]) -> bool:
        return all(abs(guess - answer) >= CLEAR_GAP for guess, answer in zip(guesses, answers, strict=True))

    conditions = {
        "the evidence changes the answer": both_miss(answers[::-1]),
        "the interventional answer is the same for both": doing[0] == doing[1],
        "the interventional answer is wrong": both_miss(doing),
        "repeating the factual outcome is wrong": both_miss(repeated),
        "the names are meaningless": all(TOKEN.fullmatch(variable.name) for variable in model),
    }
    return [condition for condition, met in conditions.items() if not met]
