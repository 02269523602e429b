"""What reading a story, and searching a program's hidden values, add to the bare work."""

import inspect
import tracemalloc
from collections.abc import Iterator

import cfprob
from benchmarks.measuring import Figure, best_times

STORY = (
    "We know that Brel causes Tosk, Tosk causes not Wim, Wim or Brel causes Fape, Fape and Tosk together cause Nurl, "
    "Nurl causes Jev, and not Jev causes Quom. {prior}We observed Fape. Would Quom occur if not Tosk instead of Tosk?"
)
STORIES_PER_TIMING = 100


def tally(x: int, r1: int, r2: int, r3: int) -> int:
    total = x * r1 - r2 if x > r3 else x + r1 * r3
    if total % 3 == 0:
        total += r2 * 2
    return (total + r3) % 11


def plain_loop(side: int) -> set[int]:
    outputs = set()
    for r1 in range(side):
        for r2 in range(side):
            for r3 in range(side):
                if tally(24, r1, r2, r3) == 5:
                    outputs.add(tally(34, r1, r2, r3))
    return outputs


def search(program: object, side: int) -> object:
    hidden = dict.fromkeys(("r1", "r2", "r3"), range(side))
    return cfprob.read_program(program, hidden, observed=({"x": 24}, 5), changed={"x": 34}).solve().values


def peak_megabytes(program: object, side: int) -> float:
    tracemalloc.start()
    search(program, side)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def story_figure(work: str, text: str) -> Figure:
    problem = cfprob.read_story(text)
    model_text = str(problem.model)
    repeats = range(STORIES_PER_TIMING)
    # A model caches its analysis, so each `ask` gets one that it has not seen, as each story does.
    models = iter([cfprob.SCM.parse(model_text) for _ in range(3 * STORIES_PER_TIMING)])
    ours, peer = best_times(
        lambda: [cfprob.read_story(text).solve().values for _ in repeats],
        lambda: [cfprob.ask(next(models), problem.query).values for _ in repeats],
    )
    return Figure(work, "`ask` on its model", 1000 * ours / len(repeats), 1000 * peer / len(repeats), 3, "ms")


def run() -> Iterator[Figure]:
    yield story_figure("A story of 7 events, with a prior", STORY.format(prior="Brel~Bern(0.4). "))
    yield story_figure("A story of 7 events, with no prior", STORY.format(prior=""))
    for form, program in (("source in the sandbox", inspect.getsource(tally)), ("a callable", tally)):
        assert search(program, 10) == plain_loop(10)
        ours, peer = best_times(lambda program=program: search(program, 100), lambda: plain_loop(100))
        yield Figure(f"1,000,000 hidden combinations, {form}", "a plain Python loop", ours, peer, 3)
        large, small = peak_megabytes(program, 100), peak_megabytes(program, 50)
        yield Figure(f"Host memory at 1,000,000 combinations, {form}", "the same at 125,000", large, small, 1.5, "MB")
