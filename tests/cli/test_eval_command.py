import json
import sys

import pytest

from cfprob.cli.app import main
from tests.evaluation.standard_suites import suite


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda line: (main(["eval", *line.split()]), *capsys.readouterr())


def test_the_json_has_the_verdict_the_figures_and_the_hash(run):
    code, out, _ = run("T1 --solver cfprob --seed 2 --json")
    report = json.loads(out)
    assert (code, report["passed"], report["version"], report["hash"]) == (0, True, 1, suite("t1", 2).hash)
    assert report["figures"]["accuracy"]["value"] == 1


def test_a_failed_suite_is_a_result_not_an_error(run):
    code, out, _ = run("t1 --solver interventional")
    assert code == 0
    assert "interventional failed" in out
    assert "0/12" in out


def test_what_a_users_function_prints_stays_out_of_the_json(run, tmp_path):
    (tmp_path / "mine.py").write_text("def solve(question):\n    print('thinking')\n    return True\n")
    _, out, err = run("stories --size 10 --solver mine.py:solve --json")
    assert json.loads(out)["figures"]["accuracy"]["value"] == 0.5
    assert "thinking" in err


def test_an_exported_suite_and_a_kept_run_give_the_same_figures(run):
    run("programs --size 8 --split train --export suite.jsonl")
    first = json.loads(run("programs --size 8 --split train --solver random --resume run.jsonl --json")[1])
    second = json.loads(run("suite.jsonl --solver run.jsonl --json")[1])
    assert first | {"solver": "run.jsonl"} == second


@pytest.mark.parametrize(("form", "column"), [("sft", "completion"), ("grpo", "expected"), ("questions", "prompt")])
def test_each_form_exports(form, column, run, tmp_path):
    run(f"arithmetic --size 4 --export out.jsonl --form {form}")
    assert sum(column in json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()) == 4


def test_the_scorecard_comes_as_json_and_as_a_page(run, tmp_path):
    card = json.loads(run("scorecard --solver random --baseline abstainer --json --html card.html --resume run")[1])
    assert (card["rating"], card["passed"], card["rows"]["tool_lift"]["measured"]) == ("ABSENT", False, True)
    assert "ABSENT" in (tmp_path / "card.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t9", "no suite 't9'"),
        ("t1 --solver nobody", "no solver 'nobody'"),
        ("t1 --solver absent.jsonl", "no such file"),
        ("t1 --solver absent.py:solve", "cannot load absent.py"),
        ("t1 --solver json:lods", "did you mean 'loads'"),
        ("t1 --strategy coin", "without --model"),
        ("t1 --ledger claims.db", "except with scorecard"),
        ("t1 --form sft", "without --export"),
        ("t1 --html nowhere/page.html", "no folder"),
        ("scorecard --ledger absent.db", "absent.db"),
    ],
)
def test_bad_input_exits_2_with_one_line(line, message, run):
    code, out, err = run(line)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
