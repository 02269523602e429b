from pathlib import Path

import pytest

from cfprob.episodes import liveness_audit, usage_audit

EXAMPLE = Path(__file__).parents[2] / "models" / "review_pipeline"


def test_the_simulated_fortnight_takes_every_route_and_changes_a_decision(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    from fortnight import live_through
    from screening import payments_of, screen

    ledger = live_through(tmp_path / "review.db")
    claims = ledger.claims()
    resolved = claims[claims["method"] == "replay"]
    assert set(resolved["route"]) == {"replay", "logged_ab", "scm", "llm_structured", "abstain"}
    assert set(resolved["tier"]) == {"gold"}
    assert (claims["assumption_laden"] == (claims["route"] == "llm_structured")).all()
    forecasts = claims[claims["route"].isin(["scm", "llm_structured"])]
    assert (forecasts["low80"] < forecasts["high80"]).all()
    assert usage_audit(ledger).query("operation == 'route'")["calls"].min() >= 1

    # The simulation can review any payment, so it knows what each other world really held.
    for claim in ledger.iter_claims():
        episode = ledger.episode(claim.factual_episode)
        day = episode.inputs["day"]
        truth = screen.function(day, payments_of(day), **{**episode.config, **claim.change})["net"]
        assert claim.resolution.observed in (None, truth)
        if claim.route in ("replay", "logged_ab"):
            assert claim.estimate.bounds[0] <= truth <= claim.estimate.bounds[1]
    assert claims.query("method == 'none'")["identifiability"].tolist() == ["bounded"]

    assert ledger.episodes()["config.threshold"].iloc[[0, -1]].tolist() == [0.2, 0.5]
    audit = liveness_audit(ledger)
    assert (audit.passed, audit.active_days, audit.changed_decisions, audit.whole_window) == (True, 14, 1, True)
    assert audit.resolved_per_active_day == pytest.approx(15 / 14)
    assert "simulated" in str(audit)
