import pyro
import pytest
import torch
from pyro.infer import Predictive

from cfprob import SCM, ModelError, QueryError, twin_world

GATE = SCM.parse("x ~ Bernoulli(0.5)\na ~ Bernoulli(0.8)\nb ~ Bernoulli(0.3)\ny = (x and a) or b")
COIN = SCM.parse("x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.3 + 0.5*x)")


@pytest.fixture(autouse=True)
def _own_random_state():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def test_predictive_gives_counterfactuals_with_no_further_inference():
    program = twin_world(GATE, do={"x": 0}, evidence={"x": 1, "y": 1})
    drawn = Predictive(program, num_samples=20000, parallel=True)()
    assert (drawn["y_factual"] == 1).all() and (drawn["x_counterfactual"] == 0).all()
    assert drawn["y_counterfactual"].mean() == pytest.approx(0.3 / 0.86, abs=0.015)
    assert drawn["y"].shape == (20000, 2) and Predictive(program, num_samples=3)()["y"].shape == (3, 2)


def test_it_runs_inside_the_callers_plates():
    model = SCM.parse("z ~ Bernoulli(0.5)\nu ~ Normal(0, 1)\nx = 1\ny = u + 2*z*x")
    program = twin_world(model, do={"x": 0}, evidence={"y": 1})
    with pyro.plate("a", 50), pyro.plate("b", 100):
        y = program()["y_counterfactual"]
    assert y.shape == (100, 50) and set(y.unique().tolist()) == {-1, 1} and y.mean().abs() < 0.06


def test_a_coupling_is_needed_only_where_the_worlds_differ():
    assert twin_world(COIN, do={"x": 1}, evidence={"x": 1, "y": 0})()["y"].tolist() == [0, 0]
    with pytest.raises(ModelError, match="rank noise"):
        twin_world(COIN, do={"x": 0}, evidence={"x": 1, "y": 0})


def test_bad_settings_and_handlers_that_would_be_ignored_raise():
    with pytest.raises(QueryError, match="did you mean 'x'"):
        twin_world(GATE, do={"X": 0})
    with pytest.raises(QueryError, match="outside the domain"):
        twin_world(GATE, do={"x": 2})
    with pytest.raises(QueryError, match="evidence="):
        pyro.condition(twin_world(GATE, do={"x": 0}), {"y_factual": torch.tensor(1.0)})()
