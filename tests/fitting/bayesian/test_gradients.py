import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cfprob import SCM
from cfprob.files.datasets import read_datasets
from cfprob.fitting.bayesian.convergence import effective_size, r_hat, sampler_warnings
from cfprob.fitting.bayesian.districts import districts_of
from cfprob.fitting.bayesian.likelihood import Factor
from cfprob.fitting.bayesian.posterior import Target
from cfprob.fitting.bayesian.priors import Prior, scalar_prior
from cfprob.fitting.bayesian.quadrature import ladder
from cfprob.fitting.pooling import pooled
from cfprob.model.observations import observe

X, REAL, WHOLE, BIT = np.array([0.0, 1.0, 1.0]), np.array([0.35, 0.6, 0.8]), np.array([0, 2, 1]), np.array([0, 1, 0])
A, B = 0.3, 1.7
PRIORS = "param a ~ Beta(2, 3)\nparam b ~ Gamma(3, 2)\nx in {0, 1}\n"


def target_of(text, values):
    model = SCM.parse(text)
    model, tables = observe(model, read_datasets(pd.DataFrame({"x": X, "y": values}), model))
    prior = Prior([scalar_prior(variable) for variable in model.variables.values() if variable.parameter])
    factors = [
        Factor(model, prior.names, *pair) for pair in districts_of(pooled(model, tables), prior.names)[0].items()
    ]
    return Target(prior, [factor.using(ladder(factor.axes)[-1]) for factor in factors])


def assert_gradient(target):
    point = np.linspace(-0.4, 0.7, target.prior.size)
    steps = 1e-5 * np.eye(len(point))
    differences = [(target(point + step)[0] - target(point - step)[0]) / 2e-5 for step in steps]
    assert target(point)[1] == pytest.approx(differences, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("line", "values", "expected"),
    [
        ("y ~ Normal(a * x, b)", REAL, stats.norm(A * X, B).logpdf(REAL)),
        ("y ~ LogNormal(a - x, b)", REAL, stats.lognorm(B, scale=np.exp(A - X)).logpdf(REAL)),
        ("y ~ Laplace(a, b ** 2)", REAL, stats.laplace(A, B**2).logpdf(REAL)),
        ("y ~ StudentT(1 + b, a / b, sqrt(a))", REAL, stats.t(1 + B, A / B, A**0.5).logpdf(REAL)),
        ("y ~ Uniform(-a, 1 + b)", REAL, stats.uniform(-A, 1 + A + B).logpdf(REAL)),
        ("y ~ Gamma(b, max(a, x))", REAL, stats.gamma(B, scale=1 / np.maximum(A, X)).logpdf(REAL)),
        ("y ~ Exponential(a if x else b)", REAL, stats.expon(scale=1 / np.where(X, A, B)).logpdf(REAL)),
        ("y ~ Beta(softplus(a), b)", REAL, stats.beta(np.logaddexp(A, 0), B).logpdf(REAL)),
        ("y ~ Poisson(a + b * x)", WHOLE, stats.poisson(A + B * X).logpmf(WHOLE)),
        ("y ~ Poisson(exp(a + b * x))", WHOLE, stats.poisson(np.exp(A + B * X)).logpmf(WHOLE)),
        ("y ~ Binomial(4, a * tanh(b))", WHOLE, stats.binom(4, A * np.tanh(B)).logpmf(WHOLE)),
        ("y ~ Binomial(4, sigmoid(a - b))", WHOLE, stats.binom(4, 1 / (1 + np.exp(B - A))).logpmf(WHOLE)),
        ("y ~ Bernoulli({0: a, 1: 1 / (1 + b)}[x])", BIT, stats.bernoulli(np.where(X, 1 / (1 + B), A)).logpmf(BIT)),
        ("y ~ Bernoulli(sigmoid(a * x - b))", BIT, stats.bernoulli(1 / (1 + np.exp(B - A * X))).logpmf(BIT)),
        ("y ~ Categorical([a / 2, a / 2, 1 - a])", WHOLE, np.log([A / 2, 1 - A, A / 2])),
        ("u ~ Bernoulli(a)\nv ~ Bernoulli(0.5)\ny = (x and u) or v", BIT, np.log([0.5, 0.5 + A / 2, 0.5 - A / 2])),
        (
            "e ~ Normal(0, 1)\ny = sigmoid(a + e / b)",
            REAL,
            stats.norm(A, 1 / B).logpdf(np.log(REAL / (1 - REAL))) - np.log(REAL * (1 - REAL)),
        ),
        (
            "h ~ Normal(a, b)\ng ~ Normal(h, 1)\ny ~ Normal(g + x * h, 1)",
            REAL,
            stats.norm(A * (1 + X), np.hypot(B * (1 + X), 2**0.5)).logpdf(REAL),
        ),
        ("h ~ Gamma(b, a)\ny ~ Poisson(h)", WHOLE, stats.nbinom(B, A / (1 + A)).logpmf(WHOLE)),
    ],
)
def test_the_likelihood_matches_scipy_and_its_gradient_differences(line, values, expected):
    target = target_of(PRIORS + line, values)
    with np.errstate(all="ignore"):
        assert target.likelihood(np.array([A, B]))[0] == pytest.approx(expected.sum(), abs=1e-5)
        assert_gradient(target)


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        ("Normal(1, s)", lambda s: stats.norm(1, s)),
        ("LogNormal(1, s)", lambda s: stats.lognorm(s, scale=np.e)),
        ("Laplace(s, 2)", lambda s: stats.laplace(s, 2)),
        ("StudentT(s, 1, 2)", lambda s: stats.t(s, 1, 2)),
        ("Uniform(-s, 2 * s)", lambda s: stats.uniform(-s, 3 * s)),
        ("Beta(s, 2 * s)", lambda s: stats.beta(s, 2 * s)),
        ("Gamma(s, 2 * s)", lambda s: stats.gamma(s, scale=0.5 / s)),
        ("Exponential(s)", lambda s: stats.expon(scale=1 / s)),
    ],
)
def test_a_prior_keeps_its_density_in_unconstrained_coordinates(law, expected):
    target = target_of(f"param s ~ Gamma(2, 1)\nparam t ~ {law}\ny ~ Normal(t * x, 1)\nx in {{0, 1}}", REAL)
    point = np.array([0.3, -0.6])
    (s, t), volume = target.prior.values(point), np.linalg.slogdet(target.prior.jacobian(point))[1]
    assert target.prior.traced(point)[3].value == pytest.approx(
        stats.gamma(2).logpdf(s) + expected(s).logpdf(t) + volume
    )
    assert_gradient(target)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_diagnostics_agree_with_arviz_which_reads_the_posterior():
    import arviz

    from cfprob import fit

    model = SCM.parse("param m ~ Normal(0, 1)\nparam s ~ LogNormal(0, 1)\ny ~ Normal(m, s)")
    posterior = fit(model, pd.DataFrame({"y": REAL}), chains=2, draws=100, warmup=40).posterior
    for name in "ms":
        assert r_hat(posterior[name].values) == pytest.approx(float(arviz.rhat(posterior)[name]), abs=1e-6)
        assert effective_size(posterior[name].values) == pytest.approx(float(arviz.ess(posterior)[name]), rel=0.1)
    assert list(arviz.summary(posterior).index) == ["m", "s"]


def test_chains_that_disagree_are_reported():
    draws = np.random.default_rng(0).normal(size=(2, 500))
    assert not sampler_warnings({"b": draws}, 0)
    assert "R-hat" in sampler_warnings({"b": draws + [[0], [1]]}, 0)[0]
