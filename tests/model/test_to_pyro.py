import math

import pyro
import pytest
import torch
from chirho.counterfactual.handlers import MultiWorldCounterfactual, TwinWorldCounterfactual
from chirho.indexed.ops import IndexSet, gather
from chirho.interventional.handlers import do
from chirho.observational.handlers import condition
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal

from cfprob import SCM, ModelError, QueryError

LINEAR = SCM.parse("x ~ Normal(0, 1)\ny ~ Normal(2*x, 1)")
COIN = SCM.parse("x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.3 + 0.5*x)")
EVERY_LAW = SCM.parse("""
    k ~ Categorical([0.2, 0.3, 0.5])
    plan in {basic, pro, max}
    plan ~ Categorical([0.6, 0.2, 0.2] if k == 0 else [0.1, 0.1, 0.8])
    assume plan has gumbel noise
    odd in {2, 5}
    odd ~ Categorical([0.5, 0.5])
    n ~ Binomial(4, 0.25 + 0.25*k)
    c ~ Poisson(1 + k)
    g ~ Gamma(2 + k, 2)
    b ~ Beta(1, 1 + k)
    e ~ Exponential(1 + k)
    u ~ Uniform(0, 1 + k)
    l ~ LogNormal(0.1*k, 0.2)
    t ~ StudentT(9, k, 1)
    a ~ Laplace(k, 1)
    one = 1
    price = {"basic": 1, "pro": 2, "max": 4}[plan] + max(k, 1) + (k > 0 and n > 1)
""")


@pytest.fixture(autouse=True)
def _own_random_state():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


def test_parallel_predictive_draws_every_law_as_numpy_does():
    drawn = Predictive(EVERY_LAW, num_samples=8000, parallel=True)()
    expected = EVERY_LAW.sample(8000, seed=1).drop(columns="plan")
    for name, column in expected.items():
        assert drawn[name].float().mean() == pytest.approx(column.mean(), abs=0.07 * column.std() + 1e-9), name


def test_sequential_predictive_holds_the_variables_and_the_noise():
    drawn = Predictive(LINEAR, num_samples=5)()
    assert torch.allclose(drawn["y"], 2 * drawn["x"] + drawn["y_noise"])
    again = Predictive(LINEAR, posterior_samples=drawn, return_sites=["y"])()
    assert torch.allclose(again["y"], drawn["y"])


@pytest.mark.parametrize("action", [0.0, torch.tensor(0.0)])
def test_twin_worlds_share_their_noise(action):
    with TwinWorldCounterfactual(), do(actions={"x": action}), pyro.plate("cases", 50):
        values = LINEAR()
    x, y = values["x"].squeeze(), values["y"].squeeze()
    assert torch.allclose(y[1], y[0] - 2 * x[0], atol=1e-5)


def test_a_nested_intervention_gives_the_natural_direct_effect():
    model = SCM.parse("x ~ Bernoulli(0.5)\nm ~ Normal(x, 1)\ny ~ Normal(x + 2*m + x*m, 1)")
    actions = {"x": (torch.tensor(0.0), torch.tensor(1.0)), "m": lambda m: gather(m, IndexSet(x={1}))}
    with MultiWorldCounterfactual(), do(actions=actions), pyro.plate("cases", 20000):
        y = model()["y"]
        effect = gather(y, IndexSet(x={2}, m={1})) - gather(y, IndexSet(x={1}, m={1}))
    assert (effect.mean(), effect.std()) == pytest.approx((1, 1), abs=0.03)


def test_nuts_and_svi_find_the_posterior_of_a_conditioned_law():
    seen = pyro.condition(LINEAR, {"y": torch.tensor(2.5)})
    chain = MCMC(NUTS(seen), num_samples=200, warmup_steps=50, disable_progbar=True)
    chain.run()
    assert chain.get_samples()["x"].mean() == pytest.approx(1, abs=0.15)
    guide = AutoNormal(seen)
    fitting = SVI(seen, guide, pyro.optim.Adam({"lr": 0.03}), Trace_ELBO(num_particles=32, vectorize_particles=True))
    for _ in range(150):
        fitting.step()
    assert guide.median()["x"] == pytest.approx(1, abs=0.15)


def test_gradients_pass_through_laws_that_torch_cannot_invert():
    model = SCM.parse("r ~ LogNormal(0, 1)\ny ~ Gamma(3, r)")
    rate = torch.tensor(2.0, requires_grad=True)
    y = pyro.condition(model, {"r": rate})()["y"]
    assert torch.autograd.grad(y, rate)[0] == pytest.approx(-y.item() / 2, rel=1e-3)


@pytest.mark.parametrize("conditioning", [pyro.condition, condition])
def test_conditioning_on_a_discrete_equation_weighs_the_trace(conditioning):
    model = SCM.parse("a ~ Bernoulli(0.8)\nb ~ Bernoulli(0.3)\ny = a or b")
    seen = conditioning(model, data={"y": torch.tensor(1.0)})
    with pyro.plate("cases", 20000):
        trace = pyro.poutine.trace(seen).get_trace()
    trace.compute_log_prob()
    weights = trace.nodes["y_evidence"]["log_prob"].exp()
    assert (weights * trace.nodes["b"]["value"]).sum() / weights.sum() == pytest.approx(0.3 / 0.86, abs=0.015)


def test_conditioning_on_a_law_outside_pyros_families_gives_its_likelihood():
    model = SCM.parse("y in {2, 5}\ny ~ Categorical([0.25, 0.75])")
    trace = pyro.poutine.trace(pyro.condition(model, {"y": torch.tensor(5.0)})).get_trace()
    assert trace.log_prob_sum() == pytest.approx(math.log(0.75))


def test_conditioning_that_would_be_ignored_raises():
    with pytest.raises(QueryError, match="abduce"):
        pyro.condition(SCM.parse("u ~ Normal(0, 1)\ny = 2*u"), {"y": torch.tensor(1.0)})()
    with pytest.raises(QueryError, match="every world"), TwinWorldCounterfactual(), do(actions={"x": 0.0}):
        pyro.condition(LINEAR, {"x": torch.tensor(1.0), "y": torch.tensor(3.5)})()


def test_a_misspelt_site_is_not_ignored():
    model = SCM.parse("dose ~ Normal(0, 1)")
    with pytest.raises(QueryError, match="did you mean 'dose'"), do(actions={"Dose": 1.0}):
        model()
    with pytest.raises(QueryError, match="did you mean 'dose'"):
        pyro.condition(model, {"doses": torch.tensor(1.0)})()
    with pytest.warns(UserWarning, match="no site 'weight'"), do(actions={"weight": 1.0}):
        model()


def test_an_unknown_coupling_raises_only_where_worlds_differ():
    with do(actions={"x": 1.0}):
        assert COIN()["x"] == 1
    with TwinWorldCounterfactual(), do(actions={"y": 1.0}):
        assert COIN()["y"].flatten()[1] == 1
    with pytest.raises(ModelError, match="rank noise"), TwinWorldCounterfactual(), do(actions={"x": 1.0}):
        COIN()


def test_an_unknown_mechanism_raises_unless_it_is_replaced():
    model = SCM.parse("x in {0, 1}\ny = 2*x")
    with pytest.raises(ModelError, match="mechanism of 'x' is unknown"):
        model()
    with do(actions={"x": 1.0}):
        assert model()["y"] == 2
