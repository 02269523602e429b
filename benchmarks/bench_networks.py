"""How near to sharp the bounds on a Bayesian network come. `alarm.bif` is read from `../shared/data`."""

import random
from collections.abc import Iterator
from pathlib import Path

import cfprob
from benchmarks.measuring import Figure
from cfprob.model.graphs import reachable

ALARM = Path(__file__).resolve().parents[2] / "shared" / "data" / "networks" / "alarm.bif"
QUESTIONS = 30


def gap(answer: cfprob.Answer) -> float:
    (lower, upper), (least, most) = answer.bounds, answer.attained or (0, 0)
    return (upper - lower) - (most - least)


def run() -> Iterator[Figure]:
    model, rng, gaps = cfprob.load(ALARM), random.Random(0), []
    named = cfprob.ask(model, "P(BP[HYPOVOLEMIA=FALSE]=LOW | HYPOVOLEMIA=TRUE, BP=LOW)")
    yield Figure("Alarm, low pressure without hypovolemia: bounds less attained", "the limit", gap(named), 0.02, 1, "")
    for index, row in model.sample(QUESTIONS).iterrows():
        cause = rng.choice([name for name in model.variables if model.children[name]])
        effect = rng.choice(sorted(reachable([cause], model.children) - {cause}))
        other = rng.choice([value for value in model.variables[cause].domain.values if value != row[cause]])
        evidence = {name: row[name] for name in (cause, effect, *rng.sample(sorted(model.variables), index % 4))}
        gaps.append(gap(cfprob.ask(model, f"P({effect}[{cause}={other}]={row[effect]})", evidence=evidence)))
    yield Figure(f"The largest such gap in {QUESTIONS} random questions", "the limit", max(gaps), 0.02, 1, "")
