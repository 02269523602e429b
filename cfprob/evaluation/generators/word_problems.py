"""Arithmetic word problems with one untold quantity, which has to be worked out from what happened."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from cfprob.evaluation.generators.draws import Draws
from cfprob.evaluation.items import Expected, Item, Question
from cfprob.evaluation.oracle.hidden_inputs import Run, all_runs

HIDDEN_RANGE = (2, 30)


@dataclass(frozen=True)
class Setting:
    """`y` follows from a stated `x`, an untold `r` and constants `a` and `b`, as `formula` and `compute` both say."""

    story: str
    untold: str
    change: str
    formula: str
    compute: Callable[..., int]


SETTINGS = {
    "train": (
        Setting(
            "A baker filled {x} trays with the same number of rolls each, and baked {a} more rolls in a tin. "
            "That made {y} rolls.",
            "the number of rolls on a tray",
            "Had she filled {x} trays, how many rolls would there have been?",
            "x * r + {a}",
            lambda x, r, a, b: x * r + a,
        ),
        Setting(
            "A taxi charges a fixed fee and {a} dollars a mile. A ride of {x} miles cost {y} dollars.",
            "the fixed fee in dollars",
            "Had the ride been {x} miles, how many dollars would it have cost?",
            "{a} * x + r",
            lambda x, r, a, b: a * x + r,
        ),
        Setting(
            "A club booked {x} coaches. Each carried the same number of players, and {a} helpers. "
            "Another {b} people drove. In all, {y} people came.",
            "the number of players on a coach",
            "Had the club filled {x} coaches in that way, how many people would have come?",
            "x * (r + {a}) + {b}",
            lambda x, r, a, b: x * (r + a) + b,
        ),
    ),
    "test": (
        Setting(
            "A gardener planted {x} rows of tulips and {a} rows of lilies, all equally long, and then {b} flowers in "
            "pots. He planted {y} flowers.",
            "the number of flowers in a row",
            "Had he planted {x} rows of tulips, how many flowers would he have planted?",
            "(x + {a}) * r + {b}",
            lambda x, r, a, b: (x + a) * r + b,
        ),
        Setting(
            "A shop sold {x} lamps at one price, and a clock for {a} times the price of a lamp. It charged {b} dollars "
            "to deliver each lamp. It took {y} dollars.",
            "the price of a lamp in dollars",
            "Had it sold {x} lamps and the clock, how many dollars would it have taken?",
            "x * r + {a} * r + {b} * x",
            lambda x, r, a, b: x * r + a * r + b * x,
        ),
        Setting(
            "On each of {a} days, a courier made {x} trips with the same number of parcels each time. "
            "Of these parcels {b} were lost, and the other {y} were delivered.",
            "the number of parcels on a trip",
            "Had she made {x} trips a day and lost just as many, how many parcels would have been delivered?",
            "{a} * x * r - {b}",
            lambda x, r, a, b: a * x * r - b,
        ),
    ),
}


def word_problem_items(size: int, draws: Draws, split: str = "test") -> Iterator[Item]:
    """Each counterfactual is followed by its interventional twin, in which the untold quantity is told."""
    settings = SETTINGS[split]
    for group in range(size // 2):
        index = group % len(settings)
        constants = {"a": draws.integer(2, 9), "b": draws.integer(2, 7)}
        x, new_x = draws.shuffled(range(2, 16))[:2]
        runs = all_runs(partial(settings[index].compute, **constants), {"r": HIDDEN_RANGE}, x, new_x)
        actual = draws.choice(runs)
        (answer,) = {run.imagined for run in runs if run.factual == actual.factual}
        for rung in (3, 2):
            question, derivation = _problem(settings[index], constants, x, new_x, actual, told=rung == 2)
            yield Item(
                question=question,
                expected=Expected(values=(answer,)),
                rung=rung,
                group=group,
                tags={"family": "arithmetic"},
                derivation=derivation,
            )


def _problem(
    setting: Setting, constants: dict[str, int], x: int, new_x: int, run: Run, told: bool
) -> tuple[Question, str]:
    r, formula = run.hidden["r"], setting.formula.format(**constants)
    lowest, highest = (r, r) if told else HIDDEN_RANGE
    known = f"We know that {setting.untold} was {r if told else f'a whole number from {lowest} to {highest}'}."
    question = Question(
        kind="number",
        text=" ".join([setting.story.format(x=x, y=run.factual, **constants), known, setting.change.format(x=new_x)]),
        model=f"x in {{{x}, {new_x}}}\nr in {lowest}..{highest}\ny = {formula}",
        query=f"E(y[x={new_x}])" if told else f"E(y[x={new_x}] | x={x}, y={run.factual})",
    )
    factual, imagined = (re.sub("x", str(value), formula) for value in (x, new_x))
    steps = [
        f"Call {setting.untold} r.",
        f"We are told that r = {r}." if told else f"Abduction: {factual} = {run.factual}, so r = {r}.",
        f"Action: keep r, and change {x} to {new_x}.",
        f"Prediction: {imagined.replace('r', str(r))} = {run.imagined}.",
    ]
    return question, "\n".join(steps)
