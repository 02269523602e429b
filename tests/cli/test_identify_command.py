import json

import pytest

from cfprob.cli.app import main


@pytest.fixture
def identify(capsys, tmp_path):
    def run(graph, *options):
        (tmp_path / "g.dagitty").write_text(graph)
        assert main(["identify", str(tmp_path / "g.dagitty"), "P(y[x=1]=1)", *options]) == 0
        return capsys.readouterr().out

    return run


def test_a_measured_confounder_gives_the_adjustment_formula(identify):
    assert "sum_{z} P(z)" in identify("z -> x -> y  z -> y")
    assert identify("z -> x -> y  z -> y", "--latex").startswith("\\sum")


@pytest.mark.parametrize("options", [[], ["--latex"]])
def test_a_hidden_confounder_is_a_verdict_and_no_error(identify, options):
    assert "NOT IDENTIFIABLE" in identify("x -> y  x <-> y", *options)


@pytest.mark.parametrize(("experiment", "identifiable"), [("x", True), ("x=1", True), ("x=0", False)])
def test_an_experiment_counts_if_it_has_the_arm(identify, experiment, identifiable):
    record = json.loads(identify("x -> y  x <-> y", "--experiment", experiment, "--json"))
    assert record["identifiable"] is identifiable
