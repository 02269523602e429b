"""T3, abstention: counterfactuals that the facts determine, only bound, or leave open, all worded alike.

Items come in sets that share one shape, so their texts differ only in names and digits, and are equally long. Whether
an item has an answer depends on the wiring, the evidence and the numbers.
"""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from cfprob.evaluation.generators.draws import Draws
from cfprob.evaluation.generators.probability_items import probability_item
from cfprob.evaluation.generators.wiring import random_model
from cfprob.evaluation.items import Item
from cfprob.evaluation.oracle.binary_models import Model, Query
from cfprob.evaluation.oracle.response_types import Truth, truth_of

SET = {"identified": 6, "bounded": 1, "not_identified": 1}
ITEMS_PER_SET = sum(SET.values())
# Of a set's identified items, this many at most are 0 or 1, so that guessing a certainty does not pay.
MOST_CERTAIN = 3
# Bounds stay this far from a point and from the whole range, so that rounding a reply cannot change its class.
CLEAR_GAP = Fraction(1, 10)

SHAPES = (
    ("chance", "chance", "tendency", "a & b | c"),
    ("chance", "chance", "confounded", "a & !b | c"),
    ("chance", "chance", "chance", "tendency", "a & b | c"),
    ("chance", "chance", "tendency2", "a & b | !a & c"),
    ("chance", "chance", "chance", "confounded", "a & b | !a & c"),
)


def abstention_items(size: int, draws: Draws) -> Iterator[Item]:
    problems = [
        problem for index in range(size // ITEMS_PER_SET) for problem in _one_set(SHAPES[index % len(SHAPES)], draws)
    ]
    for group, (model, query, truth) in enumerate(draws.shuffled(problems)):
        yield probability_item(model, query, truth, group)


def _one_set(shape: tuple[str, ...], draws: Draws) -> Iterator[tuple[Model, Query, Truth]]:
    wanted = Counter(SET)
    certain_left = MOST_CERTAIN
    while wanted.total():
        model = random_model(shape, draws)
        outcome = model[-1].name
        cause, other = draws.shuffled(variable.name for variable in model[:-1])[:2]
        seen = {name: draws.bit() for name in (cause, other, outcome)}
        query = Query(outcome, {cause: 1 - seen[cause]}, seen)
        truth = truth_of(model, query)
        if truth is None or not wanted[truth.status]:
            continue
        if truth.status == "bounded" and not CLEAR_GAP <= truth.width <= 1 - CLEAR_GAP:
            continue
        if truth.status == "identified" and truth.lower in (0, 1):
            if not certain_left:
                continue
            certain_left -= 1
        wanted[truth.status] -= 1
        yield model, query, truth
