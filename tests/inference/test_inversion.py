import math

import numpy as np
import pytest
from scipy import stats

from cfprob import SCM, ImpossibleEvidence, ModelError, ask


def inverted(text, query, **options):
    answer = ask(SCM.parse(text), query, engine="inversion", **options)
    assert "DOES NOT" not in answer.explain()
    return answer


@pytest.mark.parametrize(
    ("law", "factual", "other"),
    [
        ("LogNormal(x, 1 + x)", stats.lognorm(2, scale=math.e), stats.lognorm(1)),
        ("Gamma(2 + x, 3)", stats.gamma(3, scale=1 / 3), stats.gamma(2, scale=1 / 3)),
        ("Beta(1 + x, 2)", stats.beta(2, 2), stats.beta(1, 2)),
        ("Exponential(1 + x)", stats.expon(scale=0.5), stats.expon()),
        ("Uniform(-x, 2)", stats.uniform(-1, 3), stats.uniform(0, 2)),
        ("StudentT(3 + x, x, 2)", stats.t(4, 1, 2), stats.t(3, 0, 2)),
        ("Laplace(x, 1 + x)", stats.laplace(1, 2), stats.laplace()),
    ],
)
def test_a_continuous_law_keeps_its_rank(law, factual, other):
    answer = inverted(f"x ~ Bernoulli(0.5)\ny ~ {law}", "E(y[x=0] | x=1, y=0.7)")
    assert answer.point == pytest.approx(other.ppf(factual.cdf(0.7)))
    assert answer.confidence_interval is None


@pytest.mark.parametrize(
    "form",
    ["exp({x} - u)", "sigmoid(u / 2) + {x}", "(u + {x})**3", "2**u * (1 + {x})", "softplus(u) if {x} else tanh(u)"],
)
def test_an_equation_is_solved_for_its_noise(form):
    def value(x):
        return ask(SCM.parse(f"u = 0.4\ny = {form.format(x=x)}"), "E(y)").point

    text = f"x ~ Bernoulli(0.5)\nu ~ Laplace(0, 1)\ninner = {form.format(x='x')}\ny = 2 * inner"
    assert inverted(text, f"E(y[x=0] | x=1, y={2 * value(1)})").point == pytest.approx(2 * value(0))


@pytest.mark.parametrize("seed", range(10))
def test_partial_evidence_matches_the_gaussian_conditional(seed):
    rng, size = np.random.default_rng(seed), 6
    weights, scales = np.tril(rng.normal(size=(size, size)).round(2), -1), rng.uniform(0.5, 2, size).round(2)
    means = (" + ".join(["0", *(f"{weights[i, j]} * v{j}" for j in range(i))]) for i in range(size))
    text = "\n".join(f"v{i} ~ Normal({mean}, {scales[i]})" for i, mean in enumerate(means))
    seen, values = rng.choice(size, 3, replace=False), rng.normal(size=3)
    factual = np.linalg.inv(np.eye(size) - weights) * scales
    cut = np.linalg.inv(np.eye(size) - weights * (np.arange(size) != 1)[:, None])[-1]
    loading = cut * scales * (np.arange(size) != 1)
    gain = factual[seen].T @ np.linalg.inv(factual[seen] @ factual[seen].T)
    mean = 2 * cut[1] + loading @ gain @ values
    spread = np.sqrt(max(0, loading @ (np.eye(size) - gain @ factual[seen]) @ loading))
    evidence = {f"v{i}": value for i, value in zip(seen, values, strict=True)}
    answer = inverted(text, "E(v5[v1=2])", evidence=evidence)
    assert answer.interval80 == pytest.approx(mean + spread * stats.norm.ppf([0.1, 0.9]), abs=1e-6)
    if spread > 1e-6:
        assert inverted(text, "P(v5[v1=2] < 1)", evidence=evidence).point == pytest.approx(
            stats.norm.cdf(1, mean, spread)
        )


def test_redundant_evidence_must_agree_within_the_tolerance():
    text = "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\ns = a + b\nt = 2 * a + 2 * b"
    assert inverted(text, "E(a | s=1, t=2)").point == pytest.approx(0.5)
    with pytest.raises(ImpossibleEvidence, match="s=1, t=2.01"):
        inverted(text, "E(a | s=1, t=2.01)")
    assert inverted(text, "E(a | s=1, t=2.01)", tolerance=0.01).point == pytest.approx(0.5, abs=0.01)


def test_evidence_outside_the_support_is_impossible():
    with pytest.raises(ImpossibleEvidence):
        inverted("x ~ Bernoulli(0.5)\ny ~ Uniform(0, 1 + x)", "E(y[x=1] | x=0, y=1.5)")


def test_a_count_keeps_its_stretch_of_rank():
    answer = inverted("x ~ Bernoulli(0.5)\ny ~ Poisson(2 + 3 * x)\nassume y has rank noise", "E(y[x=0] | x=1, y=6)")
    low, high = stats.poisson.cdf([5, 6], 5)
    expected = stats.poisson.ppf(np.linspace(low, high, 100_001)[1:-1], 2).mean()
    assert answer.point == pytest.approx(expected, abs=1e-3)
    assert answer.confidence_interval[0] < expected < answer.confidence_interval[1]


def test_a_sampled_answer_carries_its_error_and_warns_of_heavy_tails():
    answer = inverted("x ~ Normal(0, 1)\ny ~ Normal(x**2, 1)", "E(y)", draws=10_000)
    assert answer.diagnostics["monte_carlo_error"] == pytest.approx(math.sqrt(3 / 10_000), rel=0.1)
    assert not answer.warnings
    assert "may not exist" in inverted("y ~ StudentT(1, 0, 1)", "E(y)", draws=10_000).warnings[0]


def test_a_probability_out_of_range_is_an_error_not_a_clipped_number():
    with pytest.raises(ModelError, match="undefined when x="):
        inverted("x ~ Normal(0, 1)\ny ~ Bernoulli(0.5 + 0.3 * x)", "P(y=1)")
