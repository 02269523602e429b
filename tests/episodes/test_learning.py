import numpy as np
import pytest

import cfprob
from cfprob.episodes import Router, edges, pipeline, state_edge


@pipeline(metric="latency")
def serve(load, batch=1.0, cache=0):
    return 3 * batch - 2 * cache + load


def predict_and_replay(router, episode, change):
    return router.resolve(router.ledger.record(router.ask(episode, change, skip="replay")).id)


def test_a_claim_that_resolves_badly_points_at_its_edges_and_marks_its_route(ledger):
    wrong_about_batch = """
        batch ~ Uniform(0, 5)
        cache ~ Bernoulli(0.5)
        load ~ Normal(0, 1)
        jitter ~ Normal(0, 1)
        latency = batch - 2 * cache + load + jitter
    """
    router = Router(ledger, [serve], models={"serve": wrong_about_batch})
    for cause in ("batch", "cache"):
        state_edge(ledger, "serve", cause, "latency", provenance="a load test", confidence=0.75)
    episodes = [serve.using(ledger).record(load) for load in (0.1, 0.2, 0.3, 0.4)]
    good = predict_and_replay(router, episodes[0], {"cache": 1})
    assert not router.ask(episodes[0], {"batch": 2.0}, skip="replay").warnings
    bad = [predict_and_replay(router, episode, {"batch": 4.0}) for episode in episodes]
    assert (good.suspect_edges, bad[0].suspect_edges) == ((), (("batch", "latency"),))

    table = edges(ledger, "serve")
    assert table[["cause", "provenance", "held", "missed"]].values.tolist() == [
        ["batch", "a load test", 0, 4],
        ["cache", "a load test", 1, 0],
    ]
    assert table["confidence"].tolist() == [3 / 8, 4 / 5]
    assert table["missed_claims"][0] == tuple(claim.id for claim in bad)
    answer = router.ask(episodes[0], {"batch": 2.0}, skip="replay")
    assert answer.diagnostics["track_record"] == {"tier": "gold", "intervals": 5, "coverage80": 0.2}
    assert "overconfident" in answer.warnings[-1]


def test_resolved_claims_teach_a_parameter_that_the_factual_runs_cannot(ledger):
    @pipeline(ledger, metric="latency")
    def noisy(batch=1.0, seed=None):
        return 3 * batch + np.random.default_rng(seed).normal(0, 0.2)

    model = "param cost ~ Normal(0, 10)\nbatch ~ Uniform(0, 5)\nlatency ~ Normal(3 + cost * (batch - 1), 0.2)"
    router = Router(ledger, [noisy], models={"noisy": model})
    with pytest.raises(cfprob.DataError, match="no claim about 'noisy'"):
        router.learn("noisy")
    for seed in range(12):
        episode = noisy.record(seed=seed)
        assert predict_and_replay(router, episode, {"batch": 2.0 + seed / 4}).route == "abstain"
    router.learn("noisy")
    answer = router.ask(episode, {"batch": 0.5}, skip="replay")
    assert (answer.route, answer.point) == ("scm", pytest.approx(episode.outcome - 1.5, abs=0.05))


def test_resolved_claims_teach_a_mechanism_that_was_only_an_edge(ledger):
    router = Router(ledger, [serve], models={"serve": "batch in [0, 20]\nbatch -> latency"})
    for case in range(12):
        predict_and_replay(router, serve.using(ledger).record(case % 2), {"batch": 2 + case})
    router.learn("serve", family="linear")
    answer = router.ask(serve.using(ledger).record(1, batch=4), {"batch": 6}, skip="replay")
    assert (answer.route, answer.point) == ("scm", pytest.approx(19, abs=0.2))
