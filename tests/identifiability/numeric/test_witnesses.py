"""Witnesses are checked as a user would check them: by asking them questions."""

import pickle

import numpy as np
import pandas as pd
import pytest

import cfprob
from cfprob import SCM, Dataset, ask
from tests.identifiability.numeric.brute_force import all_cases, sharp_bounds, tables_of

BOW = "x -> y\nx <-> y\ny in [0, 10]\n"
EFFECT = "ate(x, y)"
THRESHOLD = "P(y[x=1] > 4)"
BENEFIT = "P(y[x=1] > y[x=0] + 1)"
DISTANCE = "E(abs(y[x=1] - y[x=0]))"
MONOTONE = "y[x=1] >= y[x=0]"
LIMITED = "abs(y[x=1] - y[x=0]) <= 2.5"
QUERIES = {
    EFFECT: lambda cases: cases.y1 - cases.y0,
    THRESHOLD: lambda cases: cases.y1 > 4,
    BENEFIT: lambda cases: cases.y1 > cases.y0 + 1,
    DISTANCE: lambda cases: abs(cases.y1 - cases.y0),
}
RULES = {
    "": lambda cases: cases.y0 == cases.y0,
    MONOTONE: lambda cases: cases.y1 >= cases.y0,
    LIMITED: lambda cases: abs(cases.y1 - cases.y0) <= 2.5,
}
# Every comparison above turns at a multiple of a half, so these values lose the brute force nothing.
GRID = np.arange(0, 10.1, 0.5)


def model_for(design, rule):
    return SCM.parse(BOW + "z -> x\n" * (design == "instrument") + f"assume {rule}" * bool(rule))


def continuous_cases(rng, rule, count=24):
    y0 = rng.uniform(0, 7, count)
    cases = pd.DataFrame({"x0": y0 + rng.normal(size=count) > 4, "x1": rng.random(count) < 0.7, "y0": y0}) * 1
    cases["y1"] = np.clip(y0 + rng.normal(1, 1.5, count), 0, 10)
    return cases[RULES[rule](cases)].reset_index(drop=True)


def assert_fits(witness, tables, rule):
    """The witness's distribution function, at two points of each cell of each table."""
    assert not rule or ask(witness, f"P({rule})").point == pytest.approx(1)
    for dataset in tables:
        rows = dataset.table
        causes = [name for name in rows if name in "zx"]
        for cell, part in rows.groupby(causes):
            for cut in np.quantile(part.y, [0.3, 0.7], method="lower").tolist():
                share, events = part.share[part.y <= cut].sum(), ", ".join(map("{}={}".format, causes, cell))
                if dataset.randomized:
                    assert ask(witness, f"P(y[{events}] <= {cut!r})").point == pytest.approx(share, abs=1e-5)
                else:
                    share /= rows.share.sum()
                    assert ask(witness, f"P(y <= {cut!r}, {events})").point == pytest.approx(share, abs=1e-5)


@pytest.mark.parametrize(
    "design, rule, query",
    [
        ("observed", "", EFFECT),
        ("observed", LIMITED, BENEFIT),
        ("instrument", "", EFFECT),
        ("instrument", MONOTONE, EFFECT),
        ("trial", "", BENEFIT),
        ("trial", MONOTONE, DISTANCE),
        ("both", "", BENEFIT),
    ],
)
def test_the_truth_is_inside_and_the_witnesses_fit_the_tables_and_reach_what_is_attained(design, rule, query):
    cases = continuous_cases(np.random.default_rng(0), rule)
    tables = tables_of(cases, np.full(len(cases), 1 / len(cases)), design)
    answer = ask(model_for(design, rule), query, tables)
    assert answer.bounds[0] - 1e-6 <= QUERIES[query](cases).mean() <= answer.bounds[1] + 1e-6
    for witness, end in zip(answer.witnesses, answer.attained, strict=True):
        assert ask(witness, query).point == pytest.approx(end, abs=1e-4)
        assert_fits(witness, tables, rule)


@pytest.mark.parametrize(
    "design, rule, query",
    [
        *(("instrument", "", query) for query in QUERIES),
        ("instrument", MONOTONE, EFFECT),
        ("instrument", LIMITED, THRESHOLD),
        ("observed", MONOTONE, BENEFIT),
        ("observed", LIMITED, DISTANCE),
        ("both", "", BENEFIT),
        ("both", MONOTONE, BENEFIT),
    ],
)
def test_on_a_few_values_the_bounds_are_sharp_and_those_of_brute_force(design, rule, query):
    cases = all_cases([1.5, 4, 6.5], RULES[rule])
    shares = np.random.default_rng(1).dirichlet(np.full(len(cases), 0.4))
    expected = sharp_bounds(all_cases(GRID, RULES[rule]), cases, shares, design, QUERIES[query])
    answer = ask(model_for(design, rule), query, tables_of(cases, shares, design))
    assert answer.sharp and answer.bounds == pytest.approx(expected, abs=1e-5)


def test_a_witness_can_be_pickled_saved_and_read_back(tmp_path):
    rows = SCM.parse("x ~ Bernoulli(0.4)\ny ~ Uniform(2 * x, 6 + x)").sample(60)
    answer = pickle.loads(pickle.dumps(ask(SCM.parse(BOW), "ate(x, y)", rows)))
    for witness, end in zip(answer.witnesses, answer.bounds, strict=True):
        cfprob.save(witness, tmp_path / "witness.scm")
        read = cfprob.load(tmp_path / "witness.scm")
        assert ask(read, "ate(x, y)").point == pytest.approx(end)
        assert ask(read, "E(y | x=1)").point == pytest.approx(rows.y[rows.x == 1].mean())


def test_an_order_that_the_coin_cannot_keep_is_not_called_sharp():
    # The untreated case at 7 can only rise, so at most three of the four can lie between 3 and 6.
    rows = Dataset({"x": [0, 0, 1, 1], "y": [1.5, 7.0, 4.5, 5.5]}, population=True)
    answer = ask(SCM.parse(BOW + "assume y[x=1] >= y[x=0]"), "P(y[x=1] > 3, y[x=1] < 6)", rows)
    assert answer.attained == pytest.approx((0.5, 0.75), abs=1e-5)
    assert answer.bounds == pytest.approx((0.5, 0.75)) or not answer.sharp


def test_a_world_above_two_others_lies_above_their_quantiles_and_not_only_their_means():
    arms = [Dataset({"y": y}, do={"x": x}, population=True) for x, y in enumerate([[0.5, 9.5], [4.5, 5.5]])]
    model = SCM.parse(BOW + "x in 0..2\nassume y[x=2] >= y[x=0]\nassume y[x=2] >= y[x=1]")
    answer = ask(model, "E(y[x=2])", arms)
    assert answer.bounds[0] <= 7 + 1e-6 and (answer.bounds[0] == pytest.approx(7) or not answer.sharp)
