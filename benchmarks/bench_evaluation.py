"""Generating and scoring a suite takes time in proportion to its size."""

from collections.abc import Iterator
from functools import partial

from benchmarks.measuring import Figure, best_times
from cfprob.evaluation import evaluate, generate_suite

SMALL, LARGE = 300, 3000


def generate_and_score(name: str, size: int) -> None:
    evaluate(generate_suite(name, size=size), "random").to_json()


def run() -> Iterator[Figure]:
    # T3 comes in sets of 8, so it cannot have exactly 300 items.
    for name, small in (("t2", SMALL), ("t3", 304), ("stories", SMALL), ("programs", SMALL)):
        large = small * LARGE // SMALL
        times = best_times(partial(generate_and_score, name, large), partial(generate_and_score, name, small))
        yield Figure(f"Generate and score {large:,} items of {name}", f"{small} items", *times, at_most=12)
