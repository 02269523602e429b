import csv
import json

import pytest

from cfprob.cli.app import main
from cfprob.episodes import Ledger, log_episode
from tests.episodes.answers import distribution, probability


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Ledger("claims.db") as ledger:
        yield ledger


def output(capsys, *arguments):
    assert main(["ledger", *arguments]) == 0
    return capsys.readouterr().out


def test_a_claim_is_listed_shown_resolved_scored_and_audited(ledger, capsys):
    claim, other = ledger.record(probability(0.8), "surprise"), ledger.record(distribution([1.0, 2.0]))
    assert claim.id in output(capsys, "list", "claims.db")
    assert "estimate.point: 0.8" in output(capsys, "show", "claims.db", claim.id)
    assert "resolution.brier: 0.04" in output(capsys, "resolve", "claims.db", claim.id, "--observed", "1")
    assert [row["id"] for row in json.loads(output(capsys, "list", "claims.db", "--open", "--json"))] == [other.id]
    (scores,) = json.loads(output(capsys, "score", "claims.db", "--json"))
    assert (scores["route"], scores["tier"], scores["brier"]) == ("scm", "bronze", pytest.approx(0.04))
    assert json.loads(output(capsys, "audit", "claims.db", "--json"))["liveness"]["resolved_claims"] == 1
    assert "changed decisions: 0 (at least 1: missed)" in output(capsys, "audit", "claims.db")
    assert output(capsys, "verify", "claims.db", "--receipt", claim.hash).strip() == ledger.verify()


def test_exported_text_stays_text(ledger, capsys):
    claim = ledger.record(distribution([-1.0, -2.0]), episode="=1+1")
    ledger.note_decision(claim.id, "@SUM(A1)")
    output(capsys, "export", "claims.db", "claims.csv")
    with open("claims.csv", newline="", encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert (row["factual_episode"], row["decision"], row["point"]) == ("'=1+1", "'@SUM(A1)", "-1.5")


@pytest.mark.parametrize("table", ["claims", "episodes", "choices", "calibration", "edges"])
def test_every_table_exports_from_a_ledger_with_no_claims(ledger, capsys, table):
    log_episode(ledger, "rank", 0.5, config={"k": 3})
    assert len(output(capsys, "export", "claims.db", "--table", table).splitlines()) == 1 + (table == "episodes")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "clams.db"], "there is no ledger"),
        (["list", "notes.txt"], "not a cfprob ledger"),
        (["show", "claims.db", "cf-1"], "no claim 'cf-1'"),
        (["score", "claims.db", "--by", "rout"], "did you mean 'route'"),
        (["audit", "claims.db", "--days", "0"], "at least 1 day"),
        (["export", "claims.db", "claims.db"], "the ledger itself"),
    ],
)
def test_bad_input_exits_with_2_and_changes_nothing(ledger, tmp_path, capsys, arguments, message):
    (tmp_path / "notes.txt").write_text("buy milk")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["ledger", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
