"""Generating and scoring a suite takes time in proportion to its size."""

from collections.abc import Iterator
from functools import partial

from benchmarks.measuring import Figure, best_times
from cfprob.evaluation import evaluate, generate_suite

SMALL, LARGE = 300, 3000


def generate_and_score(name: str, size: int) -> None:
    evaluate(generate_suite(name, size=size), "random").to_json()


def run() -> Iterator[Figure]:
    for name in ("t2", "stories", "programs"):
        times = best_times(partial(generate_and_score, name, LARGE), partial(generate_and_score, name, SMALL))
        yield Figure(f"Generate and score {LARGE:,} items of {name}", f"{SMALL} items", *times, at_most=12)
