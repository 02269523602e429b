import json
from pathlib import Path

import pytest

from cfprob import SCM
from cfprob.cli.app import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graph.scm").write_text("x -> y\n")
    SCM.parse("x ~ Normal(0, 1)\ny ~ Normal(2 * x, 1)").sample(400).to_csv("rows.csv", index=False)


def test_a_fit_is_saved_and_then_asked(capsys):
    assert main(["fit", "graph.scm", "--data", "rows.csv", "--out", "fitted.cfprob"]) == 0
    assert "held-out score" in capsys.readouterr().out
    assert main(["ask", "fitted.cfprob", "ate(x, y)", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["point"] == pytest.approx(2, abs=0.15)


def test_the_family_is_passed_on(capsys):
    assert main(["fit", "graph.scm", "rows.csv", "--family", "y=scaled", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["variables"][1]["family"] == "scaled"


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "needs a table"),
        (["rows.csv", "--out", "rows.csv"], "would overwrite"),
        (["rows.csv", "--out", "fitted.scm"], "fitted.cfprob"),
        (["rows.csv", "--out", "nowhere/fitted.cfprob"], "no folder"),
        (["rows.csv", "--family", "linear", "--family", "y=flow"], "one name for all"),
    ],
)
def test_bad_arguments_exit_with_2(capsys, arguments, message):
    assert main(["fit", "graph.scm", *arguments]) == 2
    assert message in capsys.readouterr().err
