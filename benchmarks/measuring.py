"""Timing, and the row that each benchmark reports."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """`ours` over `peer`, which meets the target when it is at most `at_most`."""

    work: str
    against: str
    ours: float
    peer: float
    at_most: float | None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.peer
        target = (
            "none" if self.at_most is None else f"{self.at_most:.3g}, {'met' if ratio <= self.at_most else 'MISSED'}"
        )
        ours, peer = (f"{figure:.3g} {self.unit}".strip() for figure in (self.ours, self.peer))
        return f"| {self.work} | {self.against} | {ours} | {peer} | {ratio:.3g} | {target} |"


def best_times(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's shortest time. The jobs take turns, so that a busy spell slows them alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def peak_megabytes(job: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
