"""How often the usual budget closes programs that are not linear, and how wide a gap it leaves."""

import time
from collections.abc import Iterator

import numpy as np

import cfprob
from benchmarks.measuring import Figure
from benchmarks.random_problems import KINDS, random_problem

PROBLEMS = 12
# These seeds are not among those that the solvers' settings were chosen on.
FIRST_SEED = 2000
ROUNDING = 1e-5


def open_answers(kind: str) -> Iterator[tuple[cfprob.Answer, float]]:
    """Answers with no point, and the seconds that each took. Every answer on the way must hold the truth."""
    seed, found = FIRST_SEED, 0
    while found < PROBLEMS:
        problem, start = random_problem(kind, seed), time.perf_counter()
        answer = cfprob.ask(problem.model, problem.query, problem.data)
        if not answer.bounds[0] - ROUNDING <= problem.truth <= answer.bounds[1] + ROUNDING:
            raise AssertionError(f"the bounds miss the truth for {kind}, seed {seed}")
        if answer.point is None:
            found += 1
            yield answer, time.perf_counter() - start
        seed += 1


def run() -> Iterator[Figure]:
    for kind in KINDS:
        answers, seconds = zip(*open_answers(kind), strict=True)
        widths = [np.ptp(answer.bounds) for answer in answers]
        reached = [np.ptp(answer.attained or 0) for answer in answers]
        yield Figure(f"Sharp answers, {kind}", "all", sum(answer.sharp for answer in answers), PROBLEMS, None, "")
        yield Figure("Their mean attained width", "that of the bounds", np.mean(reached), np.mean(widths), None, "")
        yield Figure("Their median time", "the longest", np.median(seconds), max(seconds), None)
