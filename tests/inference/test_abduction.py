import pickle

import numpy as np
import pytest
from scipy import stats

from cfprob import SCM, ImpossibleEvidence, ModelError, QueryError, abduce

LAWN = SCM.parse("rain ~ Bernoulli(0.3)\nsprinkler ~ Bernoulli(0.4)\nwet = rain or sprinkler")
CHAIN = SCM.parse("x ~ Normal(0, 1)\nm ~ Normal(2*x, 1)\ny ~ Normal(3*m, 1)")


def test_a_finite_posterior_is_joint_and_exact():
    posterior = abduce(LAWN, {"wet": 1})
    assert list(posterior.draws) == ["rain", "sprinkler"] and "exact" in posterior.method
    assert posterior.draws.any(axis=1).all() and (posterior.values["wet"] == 1).all()
    assert posterior.mean().to_dict() == pytest.approx({"rain": 0.3 / 0.58, "sprinkler": 0.4 / 0.58})
    assert posterior.probability("rain=1, sprinkler=1") == pytest.approx(0.12 / 0.58)
    assert posterior.prior["rain"].mean() == pytest.approx(0.3, abs=0.03)


def test_partial_evidence_leaves_the_noise_on_a_line():
    posterior = pickle.loads(pickle.dumps(abduce(CHAIN, {"x": 1, "y": 7})))
    assert np.allclose(3 * posterior.draws["m_noise"] + posterior.draws["y_noise"], 1)
    assert posterior.mean().to_dict() == pytest.approx({"x": 1, "m_noise": 0.3, "y_noise": 0.1}, abs=0.03)
    assert posterior.probability("m_noise > 0") == pytest.approx(stats.norm.cdf(0.3 / 0.1**0.5), abs=0.03)
    assert posterior.diagnostics["effective_sample_size"] > 1000


def test_the_noise_of_a_discrete_law_is_truncated():
    model = SCM.parse(
        "plan in {basic, pro}\nplan ~ Categorical([0.5, 0.5])\ny ~ Bernoulli(0.8 if plan == 'pro' else 0.3)"
    )
    with pytest.raises(ModelError, match="rank noise"):
        abduce(model, {"y": 0})
    posterior = abduce(model.extend("assume y has rank noise"), {"plan": "pro", "y": 0}, draws=500)
    ranks = stats.norm.cdf(posterior.draws["y_noise"])
    assert len(ranks) == 500 and stats.kstest(ranks, stats.uniform(0, 0.2).cdf).pvalue > 0.001
    assert posterior.probability("plan=pro, y_noise < 0") == 1


def test_evidence_may_be_an_interval_or_text_or_nothing():
    assert abduce(CHAIN, {"x": (1, 2)}).draws["x"].between(1, 2).all()
    assert abduce(CHAIN, "x=0, m[x=1]=5").mean()["m_noise"] == pytest.approx(3)
    assert abduce(LAWN).mean()["rain"] == pytest.approx(0.3)


def test_one_seed_gives_one_set_of_draws():
    first, again, other = (abduce(CHAIN, {"y": 7}, seed=seed).draws for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    ("model", "evidence", "error", "cause"),
    [
        (LAWN, {"wet": 0, "rain": 1, "sprinkler": 0}, ImpossibleEvidence, "rain"),
        (LAWN, {"wett": 1}, QueryError, "did you mean 'wet'"),
        (SCM.parse("x -> y"), {"y": 1}, ModelError, "unknown"),
        ("x -> y", {}, QueryError, "expected an SCM"),
    ],
)
def test_bad_input_names_its_cause(model, evidence, error, cause):
    with pytest.raises(error, match=cause):
        abduce(model, evidence)
