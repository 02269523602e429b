"""Bounds for an instrument with many levels, beside the plain program that lists every response type."""

import itertools
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import highspy
import numpy as np
import pandas as pd

import cfprob
from benchmarks.measuring import Figure, best_times

QUERY = "E(y[x=1]) - E(y[x=0])"
BASELINE = "all columns in HiGHS, 4 levels"
LIPID = np.array([[0.919, 0.081, 0.0, 0.0], [0.315, 0.073, 0.139, 0.473]])
LIPID_BOUNDS = (0.392, 0.78)
# With every cell at a quarter, Balke and Pearl's formulas give these.
UNIFORM_BOUNDS = (-0.5, 0.5)
CASES_PER_ARM = 200
SIMULATIONS = 200


def instrument_table(levels: int, seed: int = 0) -> np.ndarray:
    """`P(x, y | do(z))`, indexed by `z, x, y`, from a random mixture of response types in which most comply."""
    rng, count = np.random.default_rng(seed), 4 * levels**3
    taken = np.where(rng.random((count, levels)) < 0.5, np.arange(levels), rng.integers(levels, size=(count, levels)))
    outcomes = np.take_along_axis(rng.integers(levels, size=(count, levels)), taken, axis=1)
    table = np.zeros((levels,) * 3)
    np.add.at(table, (np.arange(levels), taken, outcomes), rng.dirichlet(np.ones(count))[:, None])
    return table


def all_columns(table: np.ndarray) -> tuple[float, float]:
    levels = len(table)
    types = np.indices((levels,) * (2 * levels), dtype=np.int8).reshape(2 * levels, -1).T.astype(np.int32)
    taken, outcomes = types[:, :levels], types[:, levels:]
    rows = (np.arange(levels) * levels + taken) * levels + np.take_along_axis(outcomes, taken, axis=1)
    highs, count = highspy.Highs(), len(types)
    highs.setOptionValue("output_flag", False)
    highs.addRows(table.size, table.ravel(), table.ravel(), 0, [], [], [])
    effect, starts = (outcomes[:, 1] - outcomes[:, 0]).astype(float), np.arange(count) * levels
    highs.addCols(
        count, effect, np.zeros(count), np.full(count, np.inf), rows.size, starts, rows.ravel(), np.ones(rows.size)
    )
    ends = []
    for sense in (highspy.ObjSense.kMinimize, highspy.ObjSense.kMaximize):
        highs.changeObjectiveSense(sense)
        highs.run()
        ends.append(highs.getObjectiveValue())
    return ends[0], ends[1]


def ask_instrument(table: np.ndarray, population: bool = True) -> cfprob.Answer:
    levels = len(table)
    rows = pd.DataFrame(itertools.product(range(levels), repeat=3), columns=["z", "x", "y"]).assign(n=table.ravel())
    model = cfprob.SCM.parse("z -> x -> y\nx <-> y\n" + "".join(f"{name} in 0..{levels - 1}\n" for name in "zxy"))
    return cfprob.ask(model, QUERY, cfprob.Dataset(rows, weight="n", population=population, randomized=["z"]))


def sharp_bounds(table: np.ndarray) -> tuple[float, float]:
    answer = ask_instrument(table)
    if not answer.sharp:
        raise AssertionError(f"the bounds for {len(table)} levels are not sharp")
    return answer.bounds


def peak_megabytes(levels: int) -> float:
    sharp_bounds(instrument_table(levels))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def simulated_intervals(shares: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    samples = (rng.multinomial(CASES_PER_ARM, shares).reshape(2, 2, 2) for _ in range(SIMULATIONS))
    return np.array([ask_instrument(sample, population=False).confidence_interval for sample in samples])


def run() -> Iterator[Figure]:
    four, five = instrument_table(4), instrument_table(5)
    np.testing.assert_allclose(sharp_bounds(four), all_columns(four), atol=1e-6)
    baseline, *ours = best_times(partial(all_columns, four), partial(sharp_bounds, four), partial(sharp_bounds, five))
    yield Figure("Sharp bounds, instrument with 4 levels", BASELINE, ours[0], baseline, 0.1)
    yield Figure("Sharp bounds, 5 levels", BASELINE, ours[1], baseline, 2.0)
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        yield Figure("Peak memory, 5 levels", "the limit", fresh.submit(peak_megabytes, 5).result(), 1000, 1.0, "MB")
    for levels in (6, 7):
        [seconds] = best_times(partial(sharp_bounds, instrument_table(levels)), repeats=1)
        yield Figure(f"Sharp bounds, {levels} levels", BASELINE, seconds, baseline, None)
    for name, shares, truth in (("lipid", LIPID, LIPID_BOUNDS), ("uniform", np.full((2, 4), 0.25), UNIFORM_BOUNDS)):
        low, high = simulated_intervals(shares).T
        misses = float(np.mean((low > truth[0]) | (high < truth[1])))
        yield Figure(f"Share of intervals that miss the bounds, {name} table", "the limit", misses, 0.07, 1.0, "")
        if name == "lipid":
            yield Figure("Mean width of those intervals", "the limit", float(np.mean(high - low)), 0.64, 1.0, "")
