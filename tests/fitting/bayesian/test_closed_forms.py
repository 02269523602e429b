import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cfprob
from cfprob import SCM, Dataset, ask, ask_each, fit
from cfprob.progress import listening

QUICK = {"chains": 2, "draws": 300, "warmup": 60}
LINE = "param a ~ Normal(0, 2)\nparam b ~ Normal(0, 2)\ny ~ Normal(a + b * x, 1)\nx in [-inf, inf]"


def line_rows(count=40):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, count)
    return pd.DataFrame({"x": x, "y": 0.5 + 2 * x + rng.normal(size=count)})


def conjugate(rows):
    design = np.column_stack([np.ones(len(rows)), rows.x])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 4)
    return covariance @ design.T @ rows.y, np.sqrt(np.diag(covariance))


def assert_posterior(draws, mean, deviation):
    assert float(draws.mean()) == pytest.approx(mean, abs=0.2 * deviation)
    assert float(draws.std()) == pytest.approx(deviation, rel=0.15)


@pytest.fixture(scope="module")
def line():
    return fit(SCM.parse(LINE), line_rows(), **QUICK)


@pytest.mark.parametrize("inference", ["nuts", "svi"])
def test_a_normal_regression_has_its_conjugate_posterior(inference):
    posterior = fit(SCM.parse(LINE), line_rows(), inference=inference, **QUICK).posterior
    for name, mean, deviation in zip("ab", *conjugate(line_rows()), strict=True):
        assert_posterior(posterior[name], mean, deviation)


def test_an_answer_carries_the_posterior_spread(line):
    (_, slope), (_, deviation) = conjugate(line_rows())
    answer = ask(line, "E(y[x=2] | x=1, y=3)")
    low, high = answer.confidence_interval
    assert answer.status == "identified"
    assert answer.point == pytest.approx(3 + slope, abs=0.2 * deviation)
    assert (high - low) / 2 == pytest.approx(1.96 * deviation, rel=0.2)
    assert not answer.warnings


def test_counts_in_a_weight_column_give_the_beta_posterior():
    table = Dataset(pd.DataFrame({"y": [0, 1], "n": [17, 3]}), weight="n")
    fitted = fit(SCM.parse("param p ~ Beta(2, 1)\ny ~ Bernoulli(p)"), table, **QUICK)
    assert_posterior(fitted.posterior["p"], stats.beta(5, 18).mean(), stats.beta(5, 18).std())


def test_counts_give_the_gamma_posterior():
    fitted = fit(SCM.parse("param r ~ Gamma(2, 0.5)\ny ~ Poisson(r)"), pd.DataFrame({"y": [3, 0, 4, 1]}), **QUICK)
    assert_posterior(fitted.posterior["r"], 10 / 4.5, 10**0.5 / 4.5)


def test_a_hidden_cause_is_summed_out():
    model = SCM.parse("param p ~ Beta(1, 1)\nhidden ill\nill ~ Bernoulli(p)\ntest ~ Bernoulli(0.9 if ill else 0.2)")
    fitted = fit(model, Dataset(pd.DataFrame({"test": [0, 1], "n": [120, 80]}), weight="n"), **QUICK)
    grid = np.linspace(0, 1, 2001)
    weights = stats.binom.pmf(80, 200, 0.2 + 0.7 * grid)
    mean = np.average(grid, weights=weights)
    assert_posterior(fitted.posterior["p"], mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)


def test_an_equation_is_solved_for_its_noise_with_the_jacobian():
    values = np.exp(np.random.default_rng(1).normal(1, 0.5, 60))
    model = SCM.parse("param m ~ Normal(0, 10)\nparam s ~ LogNormal(0, 2)\ne ~ Normal(0, 1)\ny = exp(m + s * e)")
    posterior = fit(model, pd.DataFrame({"y": values}), **QUICK).posterior
    assert float(posterior["m"].mean()) == pytest.approx(np.log(values).mean(), abs=0.02)
    assert float(posterior["s"].mean()) == pytest.approx(np.log(values).std(ddof=1), abs=0.02)


def test_forced_values_say_nothing_of_their_own_law_and_empty_cells_are_integrated():
    model = SCM.parse("param m ~ Normal(0, 100)\nx ~ Normal(m, 1)\ny ~ Normal(2 * x, 1)")
    seen = pd.DataFrame({"x": [1.0, 2.0, np.nan, np.nan], "y": [2.0, 5.0, 8.0, 4.0]})
    forced = Dataset(pd.DataFrame({"y": [100.0, 101.0]}), do={"x": 50})
    precision = 2 + 2 * 4 / 5
    draws = fit(model, [seen, forced], **QUICK).posterior["m"]
    assert_posterior(draws, (3 + 2 * 12 / 5) / precision, precision**-0.5)


def test_a_hidden_value_with_two_peaks_is_integrated_over_both():
    truth = SCM.parse("hidden h\nh ~ Normal(0.3, 1)\ny ~ Normal(2 * h * h, 0.5)")
    rows = truth.sample(60, seed=1)
    model = SCM.parse("param b ~ LogNormal(0, 1)\nhidden h\nh ~ Normal(0.3, 1)\ny ~ Normal(b * h * h, 0.5)")
    grid, hidden = np.linspace(0.8, 4, 120), np.linspace(-5, 5, 500)[:, None, None]
    by_row = (stats.norm.pdf(hidden, 0.3) * stats.norm.pdf(rows.y.to_numpy()[:, None], grid * hidden**2, 0.5)).sum(0)
    weights = np.prod(by_row / by_row.mean(), 0) * stats.lognorm.pdf(grid, 1)
    mean = np.average(grid, weights=weights)
    deviation = np.average((grid - mean) ** 2, weights=weights) ** 0.5
    assert_posterior(fit(model, rows, inference="svi").posterior["b"], mean, deviation)


def test_other_variables_are_fitted_beside_the_parameters(line):
    assert line.report().families["a"] == "parameter"
    assert list(line.sample(3)) == ["x", "y"]
    assert ask(line, "E(x)").point == pytest.approx(line_rows().x.mean(), abs=0.1)


def test_a_fit_is_saved_with_its_draws(line, tmp_path):
    cfprob.save(line, tmp_path / "line.cfprob")
    loaded = cfprob.load(tmp_path / "line.cfprob")
    assert loaded.posterior.equals(line.posterior)
    assert ask_each(loaded, "E(y[x=0])", line_rows()).equals(ask_each(line, "E(y[x=0])", line_rows()))


def test_one_seed_gives_one_fit_and_progress_is_reported(line):
    heard = []
    with listening(lambda *event: heard.append(event)):
        again = fit(SCM.parse(LINE), line_rows(), **QUICK)
    assert again.posterior.equals(line.posterior)
    assert ("sampling with NUTS", 720, 720) in heard


def test_a_short_run_and_divergences_reach_the_answer():
    short = fit(SCM.parse(LINE), line_rows(), chains=2, draws=10, warmup=10)
    assert any("effective samples" in text for text in ask(short, "E(y[x=1])").warnings)
    walled = SCM.parse("param top ~ LogNormal(0, 1)\ny ~ Uniform(0, top)")
    fitted = fit(walled, pd.DataFrame({"y": [0.2, 0.9, 0.5, 0.7]}), chains=1, draws=40, warmup=20)
    assert any("divergences" in text for text in ask(fitted, "E(y)").warnings)


@pytest.mark.parametrize(
    ("text", "options", "error", "cause"),
    [
        (LINE, {"draw": 10}, cfprob.ModelError, "did you mean 'draws'"),
        (LINE, {"inference": "nut"}, cfprob.ModelError, "did you mean 'nuts'"),
        (LINE, {"chains": 0}, cfprob.ModelError, "chains is a whole number"),
        ("param k ~ Bernoulli(0.5)\ny ~ Normal(k, 1)", {}, cfprob.ModelError, "continuous prior"),
        ("param b ~ Normal(0, 1)\ny = b * x\nx ~ Normal(0, 1)", {}, cfprob.ModelError, "write it as a law"),
        ("param b ~ Normal(0, 1)\nz ~ Normal(b, 1)\nx -> y", {}, cfprob.DataError, "says anything"),
        ("param s ~ Uniform(0, 1)\ny ~ Uniform(20 * s - 10, 20 * s - 9)", {}, cfprob.ModelRefuted, "the row with y="),
    ],
)
def test_what_cannot_be_fitted_is_named(text, options, error, cause):
    with pytest.raises(error, match=cause):
        fit(SCM.parse(text), line_rows(), **options)
