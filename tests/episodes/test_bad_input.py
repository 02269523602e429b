from decimal import Decimal

import pytest

from cfprob.episodes import (
    Ledger,
    Router,
    Triggers,
    compare,
    edges,
    liveness_audit,
    log_episode,
    pipeline,
    state_edge,
    usage_audit,
)
from cfprob.errors import DataError, QueryError
from tests.episodes.answers import distribution

UNDECODED = "caf\udce9.csv"  # What os.listdir gives for a name that is not UTF-8.


def test_text_that_cannot_be_encoded_leaves_every_table_readable(ledger):
    @pipeline(ledger)
    def read(name=UNDECODED):
        raise OSError(name)

    with pytest.raises(OSError, match="caf"):
        read()
    ledger.note_decision(ledger.record(distribution([1, 2])).id, UNDECODED)
    state_edge(ledger, "read", "name", "outcome", provenance=UNDECODED, confidence=0.5)
    with pytest.raises(DataError, match="cannot be stored"):
        ledger.record(distribution([1, 2]), episode=UNDECODED)
    cells = [ledger.episodes()["config.name"], ledger.claims()["decision"], edges(ledger)["provenance"]]
    assert [column.tolist() for column in cells] == [[r"caf\udce9.csv"]] * 3


def test_an_outcome_may_be_a_decimal_and_must_fit_a_float(ledger):
    claim = ledger.record(distribution([1, 2]))
    with pytest.raises(DataError, match="finite"):
        ledger.resolve(claim.id, observed=10**400)
    assert ledger.resolve(claim.id, observed=Decimal("1.5")).resolution.observed == 1.5


@pytest.mark.parametrize(
    ("kind", "facts"),
    [
        ("decision", {"cost": "high"}),
        ("decision", {"cost": float("nan")}),
        ("decision", {"reversible": "false"}),
        ("plans", {"utilities": 5}),
        ("plans", {"utilities": ["a", "b"]}),
        ("outcome", {"observed": "z", "forecast": (0, 1)}),
    ],
)
def test_a_fact_of_the_wrong_kind_is_named_and_enters_no_event(ledger, kind, facts):
    with pytest.raises(QueryError, match=next(iter(facts))):
        Triggers(Router(ledger)).report(kind, **facts)
    assert not list(ledger.chain.read("event"))


def test_a_path_serves_wherever_a_ledger_does(tmp_path):
    path = tmp_path / "runs.db"
    with pytest.raises(DataError):
        liveness_audit(path)
    first = log_episode(path, "job", 1.0, config={"k": 1})
    log_episode(path, "job", 2.0, config={"k": 2})
    assert compare(path, first.id, {"k": 2})["bronze"].outcomes == [2.0]
    assert (liveness_audit(path).active_days, usage_audit(path)["calls"].sum()) == (1, 2)
    assert len(Ledger(path).episodes()) == 2
