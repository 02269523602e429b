import io
import json
import sys

import pandas as pd
import pytest

from cfprob.cli.app import main
from cfprob.cli.pipelines import load_pipeline

SOURCE = """
from cfprob.episodes import pipeline

@pipeline("runs.db")
def total(numbers, k=2, double=True, label="07"):
    print("working")
    return sum(numbers[:k]) * (2 if double else 1) + len(label)
"""


@pytest.fixture
def total(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "totals.py").write_text(SOURCE)
    total = load_pipeline("totals.py")
    total.using(episode_id=8812)([1, 2, 4])
    total.using(episode_id=8813)([10, 20, 40])
    capsys.readouterr()
    yield total
    del sys.modules["totals"]


@pytest.mark.parametrize(("change", "point"), [("k=3", 16), ("double=False", 5), ("label=007", 9)])
def test_a_value_is_read_as_the_kind_that_the_setting_held(total, capsys, change, point):
    assert main(["replay", "totals.py:total", "8812", "--set", change, "--json", "--record", "postmortem"]) == 0
    assert json.loads(capsys.readouterr().out)["point"] == point
    assert total.ledger.claims()[["trigger", "point"]].values.tolist() == [["postmortem", point]]


def test_workers_give_the_same_table(total, capsys):
    def table(*options):
        assert main(["replay", "totals", "--set", "k=1", *options]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    here, there = table(), table("--workers", "2", "--fresh")
    assert here[["episode", "point", "exact"]].values.tolist() == [[8812, 4, True], [8813, 22, True]]
    pd.testing.assert_frame_equal(here, there)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["totals.py", "1", "--set", "k=3"], "no episode '1'"),
        (["totals.py", "--set", "kk=3"], "did you mean 'k'"),
        (["totals.py", "--set", "k=2,5"], "k was 2"),
        (["totals.py", "--set", "double=no"], "double was True"),
        (["totals.py", "--set", "k"], "NAME=VALUE"),
        (["totals:totl", "--set", "k=3"], "did you mean 'total'"),
        (["absent.py", "--set", "k=3"], "no such file"),
        (["totals.py", "--set", "k=3", "--ledger", "other.db"], "there is no ledger"),
        (["totals.py", "--set", "k=3", "--workers", "0"], "at least 1"),
        (["totals.py", "--set", "k=3", "--workers", "2", "--cluster", "x"], "not both"),
    ],
)
def test_bad_input_exits_with_2(total, capsys, arguments, message):
    assert main(["replay", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_an_id_given_twice_is_registered_once(total):
    assert main(["replay", "totals.py:total", "8812", "8812", "--set", "k=3", "--record", "credit"]) == 0
    assert len(total.ledger.claims()) == 1
