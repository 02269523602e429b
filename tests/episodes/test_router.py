import pickle

import pandas as pd
import pytest

import cfprob
from cfprob.episodes import ABTest, Router, log_episode, observation, pipeline

MODEL = """
k in 1..5
load ~ Normal(0, 1)
outcome = 2 * k + load
"""


@pipeline()
def work(load, k=1):
    return 2 * k + load


@pytest.fixture
def episode(ledger):
    return work.using(ledger).record(0.5)


def test_each_route_is_taken_only_when_the_earlier_ones_do_not_apply(ledger, episode):
    work.using(ledger)(0.5, k=2)
    answers = [
        Router(ledger, [work], models={"work": MODEL}).ask(episode.id, {"k": 2}),
        Router(ledger, models={"work": MODEL}).ask(episode, {"k": 2}),
        Router(ledger, models={"work": MODEL}).ask(episode, {"k": 3}, assume=MODEL),
        Router(ledger).ask(episode, {"k": 3}, assume=MODEL),
        Router(ledger).ask(episode, {"k": 3}),
    ]
    routes = ["replay", "logged_ab", "scm", "llm_structured", "abstain"]
    assert [answer.route for answer in answers] == routes
    assert [answer.point for answer in answers] == pytest.approx([4.5, 4.5, 6.5, 6.5, None])
    assert [list(answer.diagnostics["routes_declined"]) for answer in answers] == [routes[:n] for n in range(5)]
    claims = [ledger.record(pickle.loads(pickle.dumps(answer))) for answer in answers]
    assert [claim.assumption_laden for claim in claims] == [False, False, False, True, False]
    assert {claim.factual_episode for claim in claims} == {episode.id}
    assert "Not by replay: the pipeline 'work' is not registered" in " ".join(answers[2].explain().split())
    assert (answers[4].status, answers[4].experiments[0].kind) == ("not_identified", "replay")


def test_a_model_with_an_unknown_coupling_does_not_give_a_point(ledger):
    episode = log_episode(ledger, "retry", True, config={"backoff": True}, metric="ok")
    model = "backoff ~ Bernoulli(0.5)\nok ~ Bernoulli(0.8 if backoff else 0.3)"
    answer = Router(ledger, models={"retry": model}).ask(episode, {"backoff": False}, assume="backoff -> ok")
    assert (answer.route, answer.status) == ("scm", "bounded")
    assert answer.bounds == pytest.approx((0.1 / 0.8, 0.3 / 0.8))


def test_a_model_that_the_run_refutes_is_passed_over(ledger, episode):
    answer = Router(ledger, models={"work": "k in 1..5\noutcome = 3 * k"}).ask(episode, {"k": 2})
    assert answer.route == "abstain"
    assert answer.diagnostics["routes_declined"]["scm"]


def test_contaminated_replay_gives_way_to_a_pair_but_not_to_a_model_that_it_rules_out(ledger):
    review = observation(lambda case: case % 2, values=(0, 1))
    found = pipeline(ledger, name="found")(lambda k=2: sum(map(review, range(k))))
    episode = found.record()
    router = Router(ledger, [found], models={"found": "k in 1..9\noutcome = k * k - 3"})
    answer = router.ask(episode, {"k": 4}, assume=True)
    assert (answer.route, answer.bounds) == ("replay", (1, 3))
    assert "outside the bounds from replay" in answer.diagnostics["routes_declined"]["scm"]
    claim = ledger.record(answer)
    with pytest.raises(cfprob.DataError, match="cannot be resolved yet: feedback"):
        router.resolve(claim.id)
    found(k=4)
    assert (router.ask(episode, {"k": 4}).route, router.ask(episode, {"k": 4}).point) == ("logged_ab", 2)
    resolution = router.resolve(claim.id).resolution
    assert (resolution.method, resolution.tier, resolution.observed, resolution.missed) == (
        "later_ab",
        "gold",
        2,
        False,
    )


def test_a_run_logged_before_the_claim_does_not_resolve_it(ledger, episode):
    work.using(ledger)(0.5, k=2)
    router = Router(ledger)
    claim = ledger.record(router.ask(episode, {"k": 2}))
    with pytest.raises(cfprob.DataError, match="no paired run was logged after it"):
        router.resolve(claim.id)


def test_an_unpaired_test_bounds_the_run(ledger):
    table = pd.DataFrame({"layout": ["a", "a", "b", "b"], "sold": [1, 0, 1, 0], "visits": [800, 200, 600, 400]})
    episode = log_episode(ledger, "shop", True, config={"layout": "a"}, metric="sold")
    router = Router(ledger, ab_tests={"shop": ABTest(table, "layout", "sold", weight="visits")})
    answer = router.ask(episode, {"layout": "b"})
    assert (answer.route, answer.status, answer.bounds) == ("logged_ab", "bounded", pytest.approx((0.5, 0.75)))


def test_a_guessed_shift_needs_leave_and_is_marked(ledger, episode):
    for load, k in [(1.5, 1), (0.0, 3), (2.0, 3)]:
        work.using(ledger)(load, k)
    assert Router(ledger).ask(episode, {"k": 3}).route == "abstain"
    answer = Router(ledger).ask(episode, {"k": 3}, assume=True)
    assert (answer.route, answer.assumption_laden, answer.query) == ("llm_structured", True, "E(outcome[k=3])")
    assert answer.point == pytest.approx(2.5 + 7 - 3, abs=0.1)
    assert answer.interval80[0] < 6 < 7 < answer.interval80[1]


def test_mistakes_are_named(ledger, episode):
    with pytest.raises(cfprob.QueryError, match="no setting 'kk'; did you mean 'k'"):
        Router(ledger).ask(episode, {"kk": 2})
    with pytest.raises(cfprob.QueryError, match="a route is one of"):
        Router(ledger).ask(episode, {"k": 2}, skip="replays")
    with pytest.raises(cfprob.QueryError, match="decorated with @pipeline"):
        Router(ledger, [print])
    with pytest.raises(cfprob.QueryError, match="is about episode"):
        ledger.record(Router(ledger).ask(episode, {"k": 2}), episode="another")
