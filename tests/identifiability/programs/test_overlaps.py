"""Districts whose hidden causes overlap: outer bounds, and real models from inside."""

import pickle
from functools import cache
from itertools import product

import numpy as np
from pytest import approx

from cfprob.gate import ask
from cfprob.model.scm import SCM
from tests.identifiability.programs.asking import bound, counts

CHAIN = "a -> b -> d\nc -> d\na <-> b\nb <-> d\nd <-> c\n"
CELLS = list(product((0, 1), repeat=4))


@cache
def population():
    """The table, and the effect of b on d, of a model with a coin for each hidden cause."""
    table, effect = dict.fromkeys(CELLS, 0.0), 0.0
    for (a, b, c, d), (u, v, w) in product(CELLS, product((0, 1), repeat=3)):
        lift = 0.3 + 0.2 * v * c
        chances = 0.2 + 0.5 * u, 0.05 + 0.6 * a + 0.1 * u + 0.2 * v, 0.3 + 0.4 * w, 0.1 + lift * b + 0.2 * v + 0.1 * w
        chance = np.prod([p if value else 1 - p for p, value in zip(chances, (a, b, c, d), strict=True)]) / 8
        table[a, b, c, d] += chance
        effect += chance * lift
    return table, effect


def exact_table():
    return counts("abcd", population()[0], population=True)


def test_a_chain_of_three_hidden_causes_gets_witnesses_that_fit_the_table():
    table, effect = population()
    found = pickle.loads(pickle.dumps(bound(CHAIN, "ate(b, d)", exact_table())))
    assert found.bounds[0] <= found.attained[0] < effect < found.attained[1] <= found.bounds[1]
    assert found.attained == approx(found.bounds, abs=0.02)
    for witness, end in zip(found.witnesses.get(), found.attained, strict=True):
        witness = SCM.parse(str(witness))
        assert ask(witness, "ate(b, d)").point == approx(end, abs=1e-4)
        for cell in CELLS:
            assert ask(witness, "P(a={}, b={}, c={}, d={})".format(*cell)).point == approx(table[cell], abs=1e-6)
        # No hidden cause reaches both a and d, so their responses are independent.
        assert ask(witness, "E(d[b=1, c=0] | a=1) - E(d[b=1, c=0] | a=0)").point == approx(0, abs=1e-9)


def test_a_confounded_root_still_serves_as_an_instrument():
    natural = bound(
        "b -> d\nb <-> d\nc -> d\nc <-> d\nb <-> c\na -> b\na <-> d", "ate(b, d)", exact_table(), budget=0.01
    )
    found = bound(CHAIN, "ate(b, d)", exact_table(), budget=0.01)
    assert np.ptp(found.bounds) < 0.5 < np.ptp(natural.bounds)


def test_bounds_that_real_models_reach_are_sharp_and_keep_an_assumption():
    model = "a -> b -> c -> d\na <-> b\nb <-> c\nc <-> d\nassume d[c=1] >= d[c=0]\nassume P(d[c=0]=1) = 0.3"
    found = bound(model, "ate(c, d)")
    assert found.sharp
    assert found.attained == found.bounds == approx((0, 0.7))
    for witness, end in zip(found.witnesses.get(), (0, 0.7), strict=True):
        assert ask(witness, "ate(c, d)").point == approx(end, abs=1e-4)
        assert ask(witness, "P(d[c=1] < d[c=0])").point == 0


def test_a_search_with_no_budget_claims_nothing():
    found = bound(CHAIN, "ate(b, d)", exact_table(), budget=0.01)
    assert not found.sharp
    assert found.attained is None and found.witnesses is None


def test_the_interval_of_a_sample_keeps_the_instrument_and_covers_the_true_bounds():
    table, _ = population()
    drawn = np.random.default_rng(0).multinomial(5000, list(table.values()))
    low, high = bound(
        CHAIN, "ate(b, d)", counts("abcd", dict(zip(table, drawn, strict=True))), budget=0.03
    ).confidence_interval.get()
    true = bound(CHAIN, "ate(b, d)", exact_table(), budget=0.01).bounds
    assert true[0] - 0.15 < low < true[0] and true[1] < high < true[1] + 0.15
