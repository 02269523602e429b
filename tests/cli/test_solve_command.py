import io
import json

import pytest

from cfprob.cli.app import main

STORY = "Rain or a hose causes mud. We observed a hose. Would mud occur if not rain?"
PROGRAM = "def f(x, r):\n    return x * r % 6\nf(2) = 4. What is f(3)?"


def solve(capsys, *arguments):
    code = main(["solve", *map(str, arguments)])
    return code, *capsys.readouterr()


def test_a_story_prints_its_answer_first_and_then_its_model(capsys):
    code, out, _ = solve(capsys, STORY)
    assert (code, out.splitlines()[0]) == (0, "yes")
    assert "mud = Rain or hose" in out
    assert "5. Check" in solve(capsys, STORY, "--explain")[1]
    assert json.loads(solve(capsys, STORY, "--json")[1])["values"] == [1]


def test_a_program_comes_from_an_argument_a_file_or_standard_input(capsys, tmp_path, monkeypatch):
    (path := tmp_path / "prompt.txt").write_text(PROGRAM, encoding="utf-8-sig")
    monkeypatch.setattr("sys.stdin", io.StringIO(PROGRAM))
    for question in (PROGRAM, path, "-"):
        assert solve(capsys, question, "--hidden", "r=1..6")[1].splitlines()[0] == "[0, 3]"


def test_a_file_gives_one_result_a_line_and_counts_each_kind_apart(capsys, tmp_path):
    items = [
        {"question": STORY, "answer": "yes", "type": "story"},
        {"question": STORY, "answer": False, "type": "story"},
        {"given_info": "A or B causes C.", "question": "Would C occur if not A?", "answer": "no", "type": "story"},
        {"question": "Bananas are yellow.", "answer": "no", "type": "story"},
        {"question": "A causes B. B causes A. Would A occur?", "answer": "no", "type": "story"},
        {"prompt": PROGRAM, "ground_truth": "<answer>3, 0</answer>", "type": "code"},
        {"prompt": PROGRAM, "ground_truth": [3], "type": "code"},
    ]
    (path := tmp_path / "set.jsonl").write_text("{broken\n\n" + "\r\n".join(map(json.dumps, items)))
    code, out, _ = solve(capsys, path, "--hidden", "r=1..6", "--hidden", "unused=1,2")
    lines, table = out.split("\n\n")
    results = [json.loads(line) for line in lines.splitlines()]
    assert code == 0
    assert [result["line"] for result in results] == [1, *range(3, 10)]
    assert [result["outcome"] for result in results] == (
        ["unreadable", "right", "wrong", "undetermined", "unreadable", "invalid", "right", "wrong"]
    )
    rows = {row.split()[0]: row.split()[1:] for row in table.splitlines()}
    assert rows["story"] == ["5", "1", "1", "1", "1", "1", "20.0%", "-"]
    assert rows["code"] == ["2", "1", "1", "0", "0", "0", "50.0%", "0.833"]


def test_a_file_with_no_labels_has_no_accuracy(capsys, tmp_path):
    (path := tmp_path / "set.jsonl").write_text(json.dumps({"text": STORY}))
    _, out, err = solve(capsys, path, "--json")
    assert [json.loads(out).get(key) for key in ("outcome", "answer", "label")] == ["answered", "yes", None]
    assert "accuracy" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Bananas are yellow."], 'cannot read "Bananas are yellow."'),
        (["absent.jsonl"], "no such file"),
        (["absent.txt"], "no such file"),
        ([PROGRAM], "--hidden r=LOW..HIGH"),
        ([PROGRAM, "--hidden", "r"], "NAME=VALUES"),
        ([PROGRAM, "--hidden", "r=9..1"], "empty"),
        ([STORY, "--hidden", "r=1..9"], "defines no function"),
        ([STORY, "--llm", "tiny"], "not an endpoint's address"),
    ],
)
def test_bad_input_exits_with_two(capsys, arguments, message):
    code, out, err = solve(capsys, *arguments)
    assert (code, out) == (2, "")
    assert message in err
