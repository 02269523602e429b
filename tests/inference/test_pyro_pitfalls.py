"""Questions that plain Pyro and ChiRho answer wrongly with no warning, from model text and from a Pyro function."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from cfprob import SCM, ImpossibleEvidence, QueryError, ask, do


def gate(event_dim=0):
    with pyro.plate("cases", 4):
        x, a, b = (pyro.sample(name, dist.Bernoulli(p)) for name, p in (("x", 0.5), ("a", 0.8), ("b", 0.3)))
        pyro.deterministic("y", ((x.bool() & a.bool()) | b.bool()).float(), event_dim=event_dim)


def line(law=dist.Normal, seen=None):
    pyro.sample("y", law(2 * pyro.sample("x", dist.Normal(0.0, 1.0)), 1.0), obs=seen)


def scaled():
    x, z = pyro.sample("x", dist.Normal(0.0, 1.0)), pyro.sample("z", dist.Bernoulli(0.5))
    shift = dist.transforms.AffineTransform(2 * x, 1 + 2 * z)
    pyro.sample("y", dist.TransformedDistribution(dist.Normal(0.0, 1.0), [shift]))


def coin():
    pyro.sample("y", dist.Bernoulli(0.3 + 0.5 * pyro.sample("x", dist.Bernoulli(0.5))))


def mediated():
    x = pyro.sample("x", dist.Bernoulli(0.5))
    m = pyro.sample("m", dist.Normal(x, 1.0))
    pyro.sample("y", dist.Normal(x + 2 * m + x * m, 1.0))


def summed():
    x, u = pyro.sample("x", dist.Normal(0.0, 1.0)), pyro.sample("u", dist.Normal(0.0, 1.0))
    pyro.deterministic("y", torch.stack([torch.erf(x), u]).sum())


LINE = "x ~ Normal(0, 1)\ny ~ Normal(2*x, 1)"
GATE = "x ~ Bernoulli(0.5)\na ~ Bernoulli(0.8)\nb ~ Bernoulli(0.3)\ny = (x and a) or b"
SOURCES = {
    "gate": [GATE, gate, lambda: gate(None), pyro.condition(gate, {"y": torch.ones(4)})],
    "line": [LINE, line, lambda: line(seen=torch.tensor(3.5)), pyro.condition(line, {"y": torch.tensor(3.5)})],
    "lognormal": [LINE.replace("y ~ ", "y ~ Log"), lambda: line(dist.LogNormal)],
    "scaled": ["x ~ Normal(0, 1)\nz ~ Bernoulli(0.5)\ny ~ Normal(2*x, 1 + 2*z)", scaled],
    "coin": ["x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.3 + 0.5*x)", coin],
    "mediated": ["x ~ Bernoulli(0.5)\nm ~ Normal(x, 1)\ny ~ Normal(x + 2*m + x*m, 1)", mediated],
}


def models(name):
    return [SCM.parse(source) if isinstance(source, str) else SCM.from_pyro(source) for source in SOURCES[name]]


def answers(name, query):
    return [ask(model, query, engine=engine) for model in models(name) for engine in (None, "pyro")]


def test_evidence_on_a_deterministic_site_counts():
    for answer in answers("gate", "P(y[x=0]=1 | x=1, y=1)"):
        assert answer.point == pytest.approx(0.3488, abs=0.01)


def test_observed_noise_is_kept_and_is_neither_clamped_nor_redrawn_nor_softened():
    for answer in answers("line", "E(y[x=0] | x=1, y=3.5)"):
        assert (answer.point, *answer.interval80) == pytest.approx((1.5, 1.5, 1.5))
    for answer in answers("lognormal", "E(y[x=0] | x=1, y=3.5)"):
        assert (answer.point, *answer.interval80) == pytest.approx([3.5 * np.exp(-2)] * 3)


def test_an_intervention_that_changes_nothing_makes_no_difference():
    for query in ("E(y[x=1] - y | x=1)", "E(y[x=x*1] - y)"):
        for answer in answers("line", query):
            assert answer.interval80 == pytest.approx((0, 0), abs=1e-12)


def test_the_noise_density_is_counted_once():
    for answer in answers("scaled", "P(z=1, y[x=0] > 0 | x=1, y=3.5)"):
        assert answer.point == pytest.approx(0.4754, abs=0.012)


def test_a_discrete_law_keeps_its_value_where_its_parents_do():
    for answer in answers("coin", "E(y[x=1] | x=1, y=0)"):
        assert answer.point == 0


def test_a_discrete_law_is_only_bounded_elsewhere():
    for model in models("coin"):
        query = "E(y[x=0] | x=1, y=0)"
        answer = ask(model, query, engine="pyro")
        assert answer.point is None and answer.bounds == pytest.approx((0, 1))
        assert ask(model.extend("assume y[x=1] >= y[x=0]"), query).bounds == pytest.approx((0, 0), abs=1e-9)
        assert ask(model.extend("assume y has rank noise"), query, engine="pyro").point == 0


def test_the_natural_direct_effect_shares_its_noise_across_three_worlds():
    for answer in answers("mediated", "E(y[x=1, m=m[x=0]] - y[x=0])"):
        assert (answer.point, np.std(answer.samples)) == pytest.approx((1, 1), abs=0.05)
    for answer in answers("mediated", "nde(x, m, y)"):
        assert answer.point == pytest.approx(1, abs=0.03)


def test_a_misspelt_name_is_an_error():
    for model in models("line")[:2]:
        for attempt in ({"query": "E(y[X=0])"}, {"query": "E(y)", "evidence": {"X": 1}}):
            with pytest.raises(QueryError, match="did you mean 'x'"):
                ask(model, **attempt)
        with pytest.raises(QueryError, match="did you mean 'x'"):
            do(model, {"X": 0})


def test_a_sum_inside_a_mechanism_does_not_merge_worlds():
    answer = ask(SCM.from_pyro(summed), "E(y[x=0] | x=1, y=2)", engine="pyro", draws=500)
    assert answer.point == pytest.approx(2 - (2 * stats.norm.cdf(2**0.5) - 1), abs=1e-6)


def test_impossible_evidence_is_an_error():
    for model in models("gate")[:2]:
        with pytest.raises(ImpossibleEvidence):
            ask(model, "P(y[x=0]=1 | b=1, y=0)", engine="pyro", inference="importance")
