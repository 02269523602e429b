"""An instrument's arms are compared as densities, and never value by value."""

import numpy as np
import pandas as pd
import pytest

from cfprob import SCM, Dataset, ask

INSTRUMENT = "z -> x -> y\nx <-> y\n"


def crossing_arms(n, seed):
    """Half of each arm is treated, with outcomes uniform on [0, 6] where `z` is 0 and on [4, 10] where it is 1."""
    rng = np.random.default_rng(seed)
    z, x = rng.integers(2, size=(2, n))
    return pd.DataFrame({"z": z, "x": x, "y": np.where(x, rng.uniform(0, 6, n) + 4 * z, rng.uniform(0, 10, n))})


def test_crossing_densities_give_the_bounds_of_their_envelope():
    # The envelope is uniform on [0, 10] with mass 5/6. The arms' means alone would give [3.5, 6.5].
    answer = ask(SCM.parse(INSTRUMENT + "y in [0, 10]"), "E(y[x=1])", crossing_arms(20_000, 0))
    assert answer.bounds == pytest.approx((25 / 6, 35 / 6), abs=0.15)
    assert answer.confidence_interval[0] <= 25 / 6 and answer.confidence_interval[1] >= 35 / 6


@pytest.mark.parametrize("domain, population", [("[0, 100]", False), ("[0, 100]", True), ("0..100", False)])
def test_a_useless_instrument_gains_nothing_from_values_that_occur_in_one_arm_only(domain, population):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"z": rng.integers(2, size=300), "x": rng.integers(2, size=300), "y": rng.uniform(0, 100, 300)})
    rows = rows if "[" in domain else rows.round()
    ends = np.array([[arm.y.where(arm.x == 1, end).mean() for end in (0, 100)] for _, arm in rows.groupby("z")])
    answer = ask(SCM.parse(f"{INSTRUMENT}y in {domain}"), "E(y[x=1])", Dataset(rows, population=population))
    assert answer.bounds == pytest.approx((ends[:, 0].max(), ends[:, 1].min()), abs=0.5)
    assert not answer.sharp
