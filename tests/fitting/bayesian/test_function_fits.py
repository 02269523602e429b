import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import cfprob
from cfprob import SCM, ask, fit

QUICK = {"chains": 2, "draws": 100, "warmup": 50}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + 0.5 * rng.normal(size=200)})


def regression(x, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(2), 10.0).to_event(1))
    scale = pyro.sample("scale", dist.HalfNormal(5.0))
    with pyro.plate("cases", len(x)):
        pyro.sample("y", dist.Normal(w[0] + w[1] * x, scale), obs=y)


def in_a_table(data):
    a, b = pyro.param("a", torch.tensor(0.0)), pyro.param("b", torch.tensor(0.0))
    with pyro.plate("cases", len(data["x"])):
        pyro.sample("y", dist.Normal(a + b * data["x"], 0.5), obs=data["y"])


def one_case():
    b = pyro.sample("b", dist.Normal(0.0, 10.0))
    x = pyro.sample("x", dist.Normal(0.0, 1.0))
    pyro.sample("y", dist.Normal(1 + b * x, 0.5))


def coded(x, y=None):
    b = pyro.sample("b", dist.Normal(0.0, 10.0))
    with pyro.plate("cases", len(x)):
        pyro.sample("y", dist.Normal(1 + b * torch.erfinv(torch.erf(x / 4)) * 4, 0.5), obs=y)


def test_a_function_is_fitted_saved_and_loaded_with_itself(rows, tmp_path):
    fitted = fit(regression, rows, **QUICK)
    slope, intercept = np.polyfit(rows.x, rows.y, 1)
    assert fitted.posterior["w"].mean(("chain", "draw")).values == pytest.approx([intercept, slope], abs=0.02)
    assert float(fitted.posterior["scale"].mean()) == pytest.approx((rows.y - slope * rows.x).std(), abs=0.02)
    cfprob.save(fitted, path := tmp_path / "fit.cfprob")
    query = "E(y[x=1] | x=0, y=0)"
    assert ask(cfprob.load(path, regression), query).point == ask(fitted, query).point == pytest.approx(slope, abs=0.02)
    with pytest.raises(cfprob.ModelError, match="pass it as"):
        cfprob.load(path)
    with pytest.raises(cfprob.ModelError, match="not the function that was fitted"):
        cfprob.load(path, coded)


@pytest.mark.parametrize("way", ["table", "no plate", "recovered", "arguments"])
def test_every_way_of_passing_data_gives_the_slope(rows, way):
    x, y = (torch.tensor(rows[name].to_numpy(), dtype=torch.float32) for name in "xy")
    model, data, options = {
        "table": (in_a_table, rows, {}),
        "no plate": (one_case, rows, {"parameters": ["b"]}),
        "recovered": (SCM.from_pyro(regression, x[:5]), rows, {}),
        "arguments": (regression, None, {"args": (x, y)}),
    }[way]
    state = torch.get_rng_state()
    fitted = fit(model, data, inference="svi", steps=50, **options)
    assert ask(fitted, "ate(x, y)").point == pytest.approx(np.polyfit(rows.x, rows.y, 1)[0], abs=0.02)
    assert torch.equal(state, torch.get_rng_state())
    assert not pyro.get_param_store().keys()


def test_a_mechanism_with_no_formula_is_fitted_and_restored(rows, tmp_path):
    fitted = fit(coded, rows, inference="svi", steps=10)
    assert "y" in fitted.mechanisms
    cfprob.save(fitted, path := tmp_path / "fit.cfprob")
    answer = ask(cfprob.load(path, coded), "E(y[x=1] | x=0, y=0)")
    assert answer.point == pytest.approx(rows.x @ (rows.y - 1) / (rows.x @ rows.x), abs=0.02)


def test_a_dirichlet_prior_gives_its_conjugate_posterior():
    def shares():
        p = pyro.sample("p", dist.Dirichlet(torch.ones(3)))
        with pyro.plate("cases", 5):
            pyro.sample("kind", dist.Categorical(p))

    fitted = fit(shares, pd.DataFrame({"kind": np.repeat([0, 1, 2], [9, 29, 59])}), **QUICK)
    assert fitted.posterior["p"].mean(("chain", "draw")).values == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


def test_a_function_that_cannot_be_fitted_says_why(rows):
    with pytest.raises(cfprob.ModelError, match="no parameter to learn"):
        fit(one_case, rows)
    with pytest.raises(cfprob.DataError, match="takes 'x', which is not a column"):
        fit(regression, rows.rename(columns={"x": "dose"}))
