import numpy as np
import pandas as pd
import pytest

from cfprob import SCM, ask, ask_each, fit


def test_the_lalonde_experiment_lies_inside_the_confidence_interval(shared_data):
    model = SCM.parse("treat, age, educ, black, hisp, marr, nodegree, re74, re75 -> re78")
    answer = ask(fit(model, shared_data / "tables" / "lalonde_nsw.csv"), "ate(treat, re78)")
    low, high = answer.confidence_interval
    assert low < 1794.34 < high and high - low < 3500


def test_the_indirect_effect_in_jobs_ii_is_the_product_of_two_coefficients(shared_data):
    rows = pd.read_csv(shared_data / "tables" / "jobs2.csv")[["treat", "job_seek", "depress2"]]
    first = np.polyfit(rows["treat"], rows["job_seek"], 1)[0]
    second = np.linalg.lstsq(rows[["job_seek", "treat"]].assign(one=1), rows["depress2"])[0][0]
    fitted = fit(SCM.parse("treat -> job_seek -> depress2\ntreat -> depress2"), rows, family="linear")
    assert ask(fitted, "nie(treat, job_seek, depress2)").point == pytest.approx(first * second, rel=1e-5)


def test_individual_effects_in_ihdp_beat_one_effect_for_all(shared_data):
    covariates = [f"x{index}" for index in range(1, 26)]
    names = ["t", "y", "other", "mu0", "mu1", *covariates]
    table = pd.read_csv(shared_data / "tables" / "ihdp_npci_1.csv", names=names)
    rows, truth = table[["t", "y", *covariates]], table["mu1"] - table["mu0"]
    effects = ask_each(fit(SCM.parse(f"t, {', '.join(covariates)} -> y"), rows), "ate(t, y)", rows)["point"]
    assert np.sqrt(np.mean((effects - truth) ** 2)) < 0.8 * truth.std()


def test_thorntons_table_fits_with_its_empty_cells(shared_data):
    rows = pd.read_csv(shared_data / "tables" / "thornton_hiv.csv")[["any", "distvct", "got"]]
    means = rows.groupby("any")["got"].mean()
    answer = ask(fit(SCM.parse("any, distvct -> got"), rows), "ate(any, got)")
    assert answer.point == pytest.approx(means[1] - means[0], abs=0.02)
