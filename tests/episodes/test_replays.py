import asyncio
import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import pytest

import cfprob
from cfprob.episodes import Ledger, choose, outside, pipeline, replay, replay_each


def noisy_share(scores, threshold=0.5, seed=None):
    noise = np.random.default_rng(seed).normal(0, 0.1, len(scores))
    return {"share": float(np.mean(np.array(scores) + noise >= threshold)), "cases": len(scores)}


SCORES = np.linspace(0, 1, 50).tolist()


def test_an_episode_holds_all_that_a_rerun_needs(location):
    screen = pipeline(location, metric="share", version="v3", model="logit-2", provider="local")(noisy_share)
    result = screen.using(episode_id=8812)(SCORES, threshold=0.6)
    episode = pickle.loads(pickle.dumps(Ledger(location).episode(8812)))
    assert (episode.inputs, episode.config) == ({"scores": SCORES}, {"threshold": 0.6})
    assert result == noisy_share(SCORES, 0.6, episode.seed) == episode.measures
    assert (episode.metric, episode.outcome) == ("share", result["share"])
    assert (episode.model, episode.provider, episode.code_version[:3]) == ("logit-2", "local", "v3+")
    rerun = replay(screen, "8812", {"threshold": 0.3})
    assert (rerun.exact, rerun.reproduced, rerun.tier) == (True, True, "gold")
    assert rerun.answer.point == noisy_share(SCORES, 0.3, episode.seed)["share"]
    assert (rerun.answer.route, rerun.answer.query) == ("replay", "E(share[threshold=0.3])")
    claim = screen.ledger.record(rerun.answer)
    assert (claim.factual_episode, claim.estimate.direction) == ("8812", "+")
    assert len(screen.ledger.episodes()) == 1


def test_the_snapshot_is_taken_before_the_run_changes_its_inputs(ledger):
    @pipeline(ledger)
    def drain(queue, k=1):
        return sum(queue.pop() for _ in range(k))

    assert replay(drain, drain.record([1, 2, 4]), {"k": 2}).answer.point == 6


def test_a_record_that_is_not_reproduced_gives_no_number(ledger):
    world = {"bonus": 0}

    @pipeline(ledger)
    def score(k=1):
        return k + world["bonus"]

    episode = score.record()
    world["bonus"] = 5
    rerun = replay(score, episode, {"k": 2})
    assert (rerun.reproduced, rerun.answer.status, rerun.outcomes) == (False, "not_identified", ())
    assert "gave 6, and the record has 1" in rerun.answer.warnings[0]


def helper_then(k):
    return k * 2


def helper_now(k):
    return k * 2 if k < 2 else 0


def test_a_change_in_a_helper_is_reported_even_when_the_record_reproduces(ledger):
    def made_with(helper):
        return pipeline(ledger, name="double")(lambda k=1: helper(k))

    episode = made_with(helper_then).record()
    assert not replay(made_with(helper_then), episode, {"k": 3}).code_changed
    rerun = replay(made_with(helper_now), episode, {"k": 3})
    assert (rerun.reproduced, rerun.code_changed, rerun.exact, rerun.outcomes) == (True, True, False, (0,))
    assert "has changed" in rerun.answer.warnings[0]


def test_outside_calls_come_from_the_record_until_their_inputs_change(ledger):
    calls = []

    @outside(deterministic=True, ignore="client")
    def price(client, item):
        calls.append(item)
        return {"a": 1, "b": 2, "c": 4}[item]

    @pipeline(ledger)
    def basket(items, top_k=2):
        return sum(price(object(), item) for item in items[:top_k])

    episode = basket.record(["a", "b", "c"])
    assert replay(basket, episode, {"top_k": 1}).answer.point == 1
    assert calls == ["a", "b"]
    more = replay(basket, episode, {"top_k": 3})
    assert (more.answer.point, calls) == (7, ["a", "b", "c"])
    assert "price answers now as it would have then" in more.answer.assumptions[0]


def test_a_replay_never_calls_a_service_that_acts(ledger):
    sent = []

    @outside(live=False)
    def send(text):
        sent.append(text)
        return len(text)

    @pipeline(ledger)
    def notify(text="hi"):
        try:
            return send(text)
        except Exception:
            return 0

    rerun = replay(notify, notify.record(), {"text": "hello"})
    assert (sent, rerun.answer.point) == (["hi"], None)
    assert "send('hello') is not on the record" in rerun.failures[0]


def test_a_service_that_failed_fails_the_same_way_in_the_replay(ledger):
    attempts = itertools.count()

    @outside
    def flaky():
        if next(attempts) == 0:
            raise TimeoutError("slow")
        return 10

    @pipeline(ledger)
    def fetch(retries=0):
        for _ in range(retries + 1):
            try:
                return flaky()
            except TimeoutError:
                pass
        return -1

    episode = fetch.record(retries=1)
    assert (episode.outcome, replay(fetch, episode, {"retries": 0}).answer.point) == (10, -1)


def test_a_stochastic_step_is_replayed_k_times(ledger):
    generator = random.Random(1)

    @outside
    def complete(prompt, model):
        return generator.gauss({"small": 0, "large": 5}[model], 1)

    @pipeline(ledger)
    def agent(prompt, model="small"):
        return complete(prompt, model)

    rerun = replay(agent, agent.record("hello"), {"model": "large"}, repeats=200)
    answer = rerun.answer
    assert (rerun.reproduced, rerun.exact, rerun.tier, len(answer.samples)) == (True, False, "silver", 200)
    assert answer.confidence_interval[0] < 5 < answer.confidence_interval[1]
    assert answer.interval80 == pytest.approx((5 - 1.28, 5 + 1.28), abs=0.3)


def test_randomness_that_only_the_new_setting_brings_in_is_noticed(ledger):
    generator = random.Random(0)
    sample = pipeline(ledger)(lambda temperature=0.0: temperature * generator.random())
    rerun = replay(sample, sample.record(), {"temperature": 1.0})
    assert (rerun.exact, len(set(rerun.outcomes))) == (False, 20)


def test_new_seeds_give_a_distribution_that_repeats(ledger):
    screen = pipeline(ledger, metric="share")(noisy_share)
    episode = screen.record(SCORES, seed=1)
    first, second = (replay(screen, episode, {"threshold": 0.3}, reseed=True, resume=False) for _ in range(2))
    assert first.outcomes == second.outcomes
    assert len(set(first.outcomes)) > 1


def test_failed_draws_widen_the_answer(ledger):
    draws = iter([1.0, 0.5, None, 0.5, 0.5])
    judge = outside(lambda model: next(draws) + 0)
    agent = pipeline(ledger, outcome_range=(0, 1))(lambda model="a": judge(model))
    answer = replay(agent, agent.record(), {"model": "b"}, repeats=4).answer
    assert (answer.status, answer.bounds) == ("bounded", (1.5 / 4, 2.5 / 4))


def test_a_run_that_raised_is_recorded_and_can_be_replayed(ledger):
    ratio = pipeline(ledger)(lambda size=0: 6 / size)
    with pytest.raises(ZeroDivisionError):
        ratio()
    (rerun,) = replay_each(ratio, None, {"size": 2})
    assert (rerun.episode.outcome, rerun.exact, rerun.answer.point) == (None, True, 3)


def test_async_pipelines_and_methods_record_and_replay(ledger):
    class Client:
        calls = 0

        @outside
        async def look_up(self, key):
            self.calls += 1
            return key * 10

    client = Client()

    @pipeline(ledger)
    async def total(keys, scale=1):
        return scale * sum(await asyncio.gather(*map(client.look_up, keys)))

    async def host():
        return replay(total, await total.record([1, 2]), {"scale": 2})

    assert (asyncio.run(host()).answer.point, client.calls) == (60, 2)


def test_a_pipeline_inside_another_is_one_of_its_steps(ledger):
    inner = pipeline(ledger, name="inner")(lambda k: k + 1)
    outer = pipeline(ledger, name="outer")(lambda k=1: inner(k) * 2)
    assert replay(outer, outer.record(), {"k": 2}).answer.point == 6
    assert ledger.episodes()["pipeline"].tolist() == ["outer"]


def test_logged_propensities_give_an_unbiased_off_policy_estimate(ledger):
    @pipeline(ledger)
    def serve(user, seed=0):
        return {"cheap": 1.0, "smart": 3.0}[choose("tier", {"cheap": 0.75, "smart": 0.25}, context={"user": user})]

    episodes = [serve.record(user) for user in range(300)]
    log = ledger.choices()
    assert log["context.user"].tolist() == list(range(300))
    assert ((log["action"] == "smart") * log["reward"] / log["propensity"]).mean() == pytest.approx(3, abs=0.6)
    forced = replay_each(serve, episodes[:8], {"tier": "smart"})
    assert [(rerun.exact, rerun.answer.point) for rerun in forced] == [(True, 3.0)] * 8
    with pytest.raises(cfprob.QueryError, match="not among the options"):
        replay(serve, episodes[0], {"tier": "smrat"})


def test_mistakes_are_named(ledger):
    screen = pipeline(ledger, metric="share")(noisy_share)
    episode = screen.record(SCORES)
    with pytest.raises(cfprob.QueryError, match="did you mean 'threshold'"):
        replay(screen, episode, {"treshold": 1})
    with pytest.raises(cfprob.QueryError, match="is a run of noisy_share"):
        replay(pipeline(ledger, name="other")(noisy_share), episode, {"threshold": 1})
    with pytest.raises(cfprob.DataError, match="did you mean 'share'"):
        pipeline(ledger, metric="shares")(noisy_share)(SCORES)
    with pytest.raises(cfprob.DataError, match="outside its range"):
        pipeline(ledger, metric="cases", outcome_range=(0, 1))(noisy_share)(SCORES)
    with pytest.raises(cfprob.DataError, match="already has the episode"):
        screen.using(episode_id=episode.id)(SCORES)
    with pytest.raises(cfprob.ModelError, match="brackets"):
        pipeline(noisy_share)
    with pytest.raises(cfprob.ModelError, match="sum to 1"):
        choose("tier", {"a": 0.5, "b": 0.4})


def test_a_service_on_a_thread_of_its_own_is_not_called_behind_the_records_back(ledger):
    sent = []
    send = outside(lambda text: sent.append(text) or len(text), live=False, name="send")

    @pipeline(ledger)
    def notify(carried, scale=1):
        with ThreadPoolExecutor(1) as thread:
            return scale * thread.submit(*([copy_context().run] if carried else []), send, "hi").result()

    lost, carried = (replay(notify, notify.record(carried), {"scale": 2}).answer for carried in (False, True))
    assert (lost.point, carried.point, sent) == (None, 4, ["hi", "hi"])
    assert "another thread" in lost.warnings[0]


def test_gathered_keywords_are_settings(ledger):
    weigh = pipeline(ledger)(lambda *parts, **config: sum(parts) * config["weight"] + config["seed"])
    episode = weigh.record(1, 2, weight=2, seed=100)
    assert (episode.config["weight"], episode.seed, replay(weigh, episode, {"weight": 3}).answer.point) == (2, 100, 109)


@pytest.mark.parametrize("generator", ["global", "own"])
def test_undeclared_randomness_is_noticed_though_the_first_runs_agree(ledger, monkeypatch, generator):
    flips = iter([1] * 4 + [0, 1] * 50)
    if generator == "global":
        monkeypatch.setattr("cfprob.episodes.feedback.CONFIRMING_SECONDS", 0)
    else:
        monkeypatch.setattr("cfprob.episodes.feedback.CONFIRMING_SECONDS", 60)

    @pipeline(ledger)
    def coin(bias=0.5):
        if generator == "global":
            random.random()
        return next(flips)

    state = random.getstate()
    rerun = replay(coin, coin.record(), {"bias": 0.4})
    random.setstate(state)
    assert (rerun.exact, rerun.stochastic) == (False, True)


def test_a_pipeline_that_now_measures_something_else_does_not_answer_for_the_old_metric(ledger):
    def both(x, k=1):
        return {"scaled": x * k, "plain": x}

    old, new = (pipeline(ledger, metric=metric)(both) for metric in ("scaled", "plain"))
    episode = old.record(3)
    assert replay(old, episode, {"k": 2}).answer.point == 6
    rerun = replay(new, episode, {"k": 2})
    assert rerun.answer.status == "not_identified"
    assert "now measures 'plain'" in rerun.obstacle
