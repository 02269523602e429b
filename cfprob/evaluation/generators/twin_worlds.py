"""T2, twin worlds: one question on each rung about each world, asked with everyday names and with scrambled ones."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from cfprob.evaluation.generators.draws import Draws
from cfprob.evaluation.generators.probability_items import probability_item
from cfprob.evaluation.generators.wiring import rule_terms
from cfprob.evaluation.items import Item
from cfprob.evaluation.oracle.binary_models import Chance, Model, Query, Rule, Tendency, Variable
from cfprob.evaluation.oracle.response_types import Truth, truth_of

ITEMS_PER_WORLD = 6
# How far rung 3 must lie from rung 2, and how wide bounds must be, for a reply to show which was meant.
CLEAR_GAP = Fraction(1, 10)
# Random evidence mostly settles the outcome. Few such questions are kept, so that guessing 0 or 1 does not pay.
CERTAIN_ONE_IN = 6

# A bare name is a chance. `~` lists the parents of a tendency, and `<~` a confounded one. `*` marks the cause that is
# forced, and the last variable is the outcome. The tenth template, scrambled twins, is applied to all of these.
TEMPLATES = {
    "chain": (
        "*rain; leaky_roof; damp = rain & leaky_roof; spores; mould = damp & spores",
        "*frost; spill; ice = frost | spill; speeding; skid = ice & speeding; flat_tyre; crash = skid | flat_tyre",
    ),
    "fork": (
        "storm; faulty_gauge; *warning = storm | faulty_gauge; blocked_drain; flood = storm & blocked_drain",
        "frail; insured; *treated = frail & insured; young; recovers = treated & young | !frail",
    ),
    "collider": (
        "*burglar; earthquake; alarm = burglar | earthquake",
        "*talent; connections; hired = talent | connections; vacancy; promoted = hired & vacancy",
    ),
    "mediation": (
        "*training; talent; skill = training | talent; recruiter; hired = skill & recruiter | training & talent",
        "*advert; online; visit = advert & online; payday; loyal; purchase = visit & payday | advert & loyal",
    ),
    "overdetermined": (
        "*lightning; arson; campfire; fire = lightning | arson | campfire",
        "*ann_throws; bob_throws; bob_hits = bob_throws & !ann_throws; hail; shatters = ann_throws | bob_hits | hail",
    ),
    "deterministic": (
        "*upper_switch; lower_switch; light = upper_switch & !lower_switch | !upper_switch & lower_switch",
        "*key; battery; spark = key & battery; fuel; engine_runs = spark & fuel",
    ),
    "probabilistic": (
        "*exposed; susceptible; other_contact; infected = exposed & susceptible | other_contact",
        "*smokes; sensitive; pollution; asthmatic; cold; cough = smokes & sensitive | pollution & asthmatic | cold",
    ),
    "temporal": (
        "*ill_monday; rests_monday; ill_tuesday = ill_monday & !rests_monday; rests_tuesday; new_virus;"
        " ill_wednesday = ill_tuesday & !rests_tuesday | new_virus",
        "*late_at_9; jam_at_10; late_at_10 = late_at_9 | jam_at_10; shortcut_at_11;"
        " late_at_11 = late_at_10 & !shortcut_at_11; jam_at_12; late_at_12 = late_at_11 | jam_at_12",
    ),
    "non_identifiable": (
        "*drug; relief ~ drug; free_bed; discharged = relief & free_bed",
        "*tutoring; passes <~ tutoring; waiver; admitted = passes | waiver",
    ),
}


def twin_world_items(size: int, draws: Draws) -> Iterator[Item]:
    templates = list(TEMPLATES)
    for group in range(size // ITEMS_PER_WORLD):
        turn, index = divmod(group, len(templates))
        template = templates[index]
        model, questions = _world(template, TEMPLATES[template][turn % 2], draws)
        everyday = [variable.name for variable in model]
        for naming, names in (("everyday", everyday), ("scrambled", draws.tokens(len(model)))):
            renaming = dict(zip(everyday, names, strict=True))
            twin = tuple(_renamed(variable, renaming) for variable in model)
            for query in questions:
                asked = Query(renaming[query.outcome], _keyed(query.do, renaming), _keyed(query.evidence, renaming))
                truth = truth_of(twin, asked)
                assert truth is not None
                yield probability_item(twin, asked, truth, group, {"template": template, "names": naming})


def _world(template: str, outline: str, draws: Draws) -> tuple[Model, list[Query]]:
    cause = re.findall(r"\*(\w+)", outline)[0]
    while True:
        model = tuple(_variable(line.strip(" *"), draws) for line in outline.split(";"))
        outcome, value = model[-1].name, draws.bit()
        others = [variable.name for variable in model[:-1] if variable.name != cause]
        extra = {draws.choice(others): draws.bit()}
        seeing = draws.choice([Query(outcome, {}, {cause: value}), Query(cause, {}, {outcome: draws.bit()} | extra)])
        if template == "collider":
            seeing = Query(cause, {}, {model[2].name: 1, model[1].name: draws.bit()})
        doing = Query(outcome, {cause: value})
        imagining = replace(doing, evidence={cause: 1 - value} | draws.choice([{}, extra]) | {outcome: draws.bit()})
        seen, done, imagined = (truth_of(model, query) for query in (seeing, doing, imagining))
        if seen and done and imagined and _suits(template, done, imagined, draws):
            return model, [seeing, doing, imagining]


def _suits(template: str, done: Truth, imagined: Truth, draws: Draws) -> bool:
    if template == "non_identifiable":
        widths = [truth.width for truth in (done, imagined) if truth.status == "bounded"]
        return imagined.width > 0 and all(CLEAR_GAP <= width <= 1 - CLEAR_GAP for width in widths)
    certain = imagined.lower in (0, 1)
    if {"deterministic": not certain, "probabilistic": certain}.get(template):
        return False
    if certain and template != "deterministic" and draws.integer(1, CERTAIN_ONE_IN) > 1:
        return False
    return abs(imagined.lower - done.lower) >= CLEAR_GAP


def _variable(line: str, draws: Draws) -> Variable:
    name, *definition = line.split(maxsplit=2)
    if not definition:
        return Chance(name, draws.percent())
    sign, body = definition
    if sign == "=":
        return Rule(name, rule_terms(body, {word: word for word in re.findall(r"\w+", body)}))
    return Tendency(name, (body,), tuple(sorted((draws.percent(), draws.percent()))), confounded=sign == "<~")


def _keyed(values: Mapping[str, int], names: Mapping[str, str]) -> dict[str, int]:
    return {names[name]: value for name, value in values.items()}


def _renamed(variable: Variable, names: Mapping[str, str]) -> Variable:
    if isinstance(variable, Rule):
        return Rule(names[variable.name], tuple(_keyed(term, names) for term in variable.terms))
    return replace(variable, name=names[variable.name], parents=tuple(names[parent] for parent in variable.parents))
