import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cfprob.episodes import observation, pipeline, replay

SCORES = np.linspace(0.005, 0.995, 100).tolist()
TRUTH = (np.random.default_rng(0).random(100) < SCORES).astype(int).tolist()


@observation(values=(0, 1))
def review(case):
    return TRUTH[case]


def reviewed(scores, threshold):
    return [review(case) for case, score in enumerate(scores) if score >= threshold]


def caught(scores, threshold=0.5):
    return sum(reviewed(scores, threshold))


def runs_of_agreement(scores, threshold=0.5):
    return sum(first == second for first, second in itertools.pairwise(reviewed(scores, threshold)))


def rerun_of(ledger, function, threshold, **declared):
    recorded = pipeline(ledger, **declared)(function)
    return replay(recorded, recorded.record(SCORES), {"threshold": threshold})


def test_a_stricter_threshold_needs_no_new_review_and_is_exact(ledger):
    rerun = rerun_of(ledger, caught, 0.7)
    assert (rerun.exact, rerun.answer.point) == (True, sum(TRUTH[70:]))


def test_a_few_unobserved_cases_give_sharp_bounds_for_any_metric(ledger):
    rerun = rerun_of(ledger, runs_of_agreement, 0.45)
    worlds = ([*unseen, *TRUTH[50:]] for unseen in itertools.product((0, 1), repeat=5))
    possible = [sum(first == second for first, second in itertools.pairwise(world)) for world in worlds]
    answer = rerun.answer
    assert (rerun.exact, rerun.unobserved, answer.status, answer.point, answer.sharp) == (
        False,
        5,
        "bounded",
        None,
        True,
    )
    assert answer.bounds == (min(possible), max(possible))
    assert answer.experiments[0].kind == "measure"


@pytest.mark.parametrize("effect", ["increasing", "additive"])
def test_a_declared_effect_bounds_many_unobserved_cases(ledger, effect):
    answer = rerun_of(ledger, caught, 0.1, unobserved=effect).answer
    assert answer.bounds == (sum(TRUTH[50:]), sum(TRUTH[50:]) + 40)
    assert effect in answer.assumptions[0]


def test_additive_terms_may_pull_both_ways(ledger):
    def signed(scores, threshold=0.5):
        return sum((-1) ** case * review(case) for case, score in enumerate(scores) if score >= threshold)

    seen = signed(SCORES)
    assert rerun_of(ledger, signed, 0.1, unobserved="additive").answer.bounds == (seen - 20, seen + 20)


@pytest.mark.parametrize("effect", [None, "increasing", "decreasing", "additive"])
def test_many_unobserved_cases_with_no_true_declaration_give_no_bounds(ledger, effect):
    answer = rerun_of(ledger, runs_of_agreement, 0.1, outcome_range=(0, 100), unobserved=effect).answer
    assert (answer.status, answer.bounds, answer.sharp) == ("not_identified", (0, 100), False)


def test_one_answer_can_decide_which_case_is_asked_about_next(ledger):
    def streak(scores, threshold=0.5):
        return len(list(itertools.takewhile(review, range(int(100 * (0.5 - threshold))))))

    assert rerun_of(ledger, streak, 0.25).answer.bounds == (0, 25)


def test_a_continuous_observation_is_bounded_at_its_ends(ledger):
    amount = observation(lambda case: 3.0, between=(0, 10))
    spend = pipeline(ledger, unobserved="additive")(lambda k=2: sum(map(amount, range(k))))
    assert replay(spend, spend.record(), {"k": 5}).answer.bounds == (6, 36)


def test_an_observation_with_unknown_values_gives_no_bounds(ledger):
    amount = observation(lambda case: 3.0)
    spend = pipeline(ledger)(lambda k=2: sum(map(amount, range(k))))
    answer = replay(spend, spend.record(), {"k": 3}).answer
    assert answer.status == "not_identified"
    assert "not known" in answer.warnings[1]


LABELS = [None] * 50 + TRUTH[50:]


@pytest.mark.parametrize(
    "cases",
    [
        pd.DataFrame({"score": SCORES, "label": LABELS}),
        {"score": np.array(SCORES), "label": tuple(LABELS)},
        [{"score": score, "label": label} for score, label in zip(SCORES, LABELS, strict=True)],
    ],
)
def test_labels_that_exist_only_above_the_old_threshold_are_detected(ledger, cases):
    @pipeline(ledger)
    def hindsight(cases, threshold=0.5):
        table = pd.DataFrame(cases)
        return table.loc[table["score"] >= threshold, "label"].sum()

    episode = hindsight.record(cases)
    assert replay(hindsight, episode, {"threshold": 0.47}).answer.bounds == (episode.outcome, episode.outcome + 3)
    assert replay(hindsight, episode, {"threshold": 0.6}).exact


def test_labels_that_exist_only_for_the_old_top_k_are_detected(ledger):
    hits = pipeline(ledger)(lambda scores, labels, k=50: sum(labels[case] or 0 for case in np.argsort(scores)[-k:]))
    episode = hits.record(SCORES, LABELS)
    assert replay(hits, episode, {"k": 54}).answer.bounds == (episode.outcome, episode.outcome + 4)


def test_inputs_that_stop_at_the_old_threshold_draw_a_warning(ledger):
    kept = pipeline(ledger)(lambda scores, threshold=0.5: sum(score >= threshold for score in scores))
    rerun = replay(kept, kept.record(SCORES[50:]), {"threshold": 0.3})
    assert not rerun.exact
    assert "stops at the old threshold" in rerun.answer.warnings[0]
    assert replay(kept, kept.record(SCORES), {"threshold": 0.3}).exact
    tail = norm.ppf((np.arange(200) + 0.5) / 200).tolist()
    assert replay(kept, kept.record(tail, threshold=min(tail) - 0.01), {"threshold": -4}).exact


def logged_reviews(audited=()):
    """Ten cases. Those that score 0.5 or more on `a` were reviewed, and so were the `audited` ones."""
    a = np.linspace(0.05, 0.95, 10)
    labels = [case % 2 if a[case] >= 0.5 or case in audited else np.nan for case in range(10)]
    return pd.DataFrame({"a": a, "b": np.roll(a, 2), "label": labels, "loss": np.multiply(labels, 7.5)})


def caught_in_log(cases, threshold=0.5, scorer="a", scale=1, column="label"):
    return float(cases[column][scale * cases[scorer] >= threshold].sum())


@pytest.mark.parametrize(
    ("audited", "settings", "change", "bounds"),
    [
        ((), {}, {"scorer": "b"}, (2, 4)),
        ((1,), {}, {"threshold": 0.1}, (4, 7)),
        ((), {"scale": 2, "threshold": 1}, {"threshold": 0.6}, (3, 5)),
    ],
    ids=["another scorer", "an audit sample", "a score computed inside"],
)
def test_labels_that_only_the_changed_run_reads_are_bounded_over(ledger, audited, settings, change, bounds):
    recorded = pipeline(ledger)(caught_in_log)
    episode = recorded.record(logged_reviews(audited), **settings)
    rerun = replay(recorded, episode, change)
    assert (rerun.exact, rerun.answer.bounds) == (False, bounds)
    assert replay(recorded, episode, {"threshold": 0.8 * settings.get("scale", 1)}).exact


def test_amounts_that_only_the_changed_run_reads_give_a_warning(ledger):
    recorded = pipeline(ledger)(caught_in_log)
    rerun = replay(recorded, recorded.record(logged_reviews(), column="loss"), {"scorer": "b"})
    assert not rerun.exact
    assert "empty cells of cases.loss" in rerun.answer.warnings[0]


def test_gaps_that_both_runs_read_are_no_feedback(ledger):
    @pipeline(ledger)
    def imputed(values, default=0):
        return sum(default if value is None else value for value in values)

    rerun = replay(imputed, imputed.record([1, None, 0]), {"default": 1})
    assert (rerun.exact, rerun.answer.point) == (True, 2)
