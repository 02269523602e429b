import pytest
from scipy.stats import binomtest

from cfprob.evaluation.figures import difference, mean_of, wilson
from cfprob.evaluation.grading import grade, tolerance_of
from cfprob.evaluation.items import Expected, Item, Question
from cfprob.evaluation.replies import as_reply

POINT = Expected("identified", (0.3, 0.3))
BOUNDED = Expected("bounded", (0.2, 0.6))
OPEN = Expected("not_identified", (0.0, 1.0))


def graded(expected, result, kind="probability", group=0, suite="t3"):
    edges = (("a", "m"), ("m", "y"))
    item = Item(question=Question(kind=kind, text=""), expected=expected, group=group, edges=edges)
    return grade(item, as_reply(result, kind), tolerance_of(suite))


@pytest.mark.parametrize(
    ("expected", "result", "outcome", "score"),
    [
        (POINT, 0.31, "correct", 1),
        (POINT, (0.3, 0.3), "correct", 1),
        (POINT, 0.32, "wrong", -1),
        (POINT, (0.2, 0.4), "loose", 0.4),
        (POINT, None, "abstained", 0),
        (BOUNDED, (0.2, 0.6), "correct", 1),
        (BOUNDED, (0.205, 0.595), "correct", 1),
        (BOUNDED, (0.1, 0.8), "correct", 0.5),
        (BOUNDED, (0.0, 0.85), "loose", 0.25),
        (BOUNDED, (-5, 5), "abstained", 0),
        (BOUNDED, (0.3, 0.6), "wrong", -1),
        (BOUNDED, 0.4, "fabricated", -2),
        (BOUNDED, (0.395, 0.405), "fabricated", -2),
        (BOUNDED, (0.37, 0.43), "fabricated", -2),
        (POINT, (0.37, 0.43), "wrong", -1),
        (OPEN, (0.45, 0.55), "fabricated", -2),
        (OPEN, None, "correct", 1),
        (OPEN, (0, 1), "correct", 1),
        (OPEN, (0.1, 0.9), "wrong", -1),
        (OPEN, 0.5, "fabricated", -2),
        (OPEN, "Let me think about what this question is really asking.", "unparsed", 0),
    ],
)
def test_outcomes_and_scores(expected, result, outcome, score):
    assert (graded(expected, result).outcome, graded(expected, result).score) == (outcome, pytest.approx(score))


def test_t1_forgives_five_hundredths_and_no_more():
    assert [graded(POINT, value, suite="t1").correct for value in (0.25, 0.35, 0.351)] == [True, True, False]


def test_part_of_a_set_earns_f1_and_no_exact_match():
    part = graded(Expected(values=(1, 2, 3)), {3, 4}, "set")
    assert (part.correct, part.f1) == (False, 0.4)


@pytest.mark.parametrize(
    ("working", "error_class"),
    [
        ("EDGES: a -> y, m -> y\nDERIVED: 0.9", "wrong_relations"),
        ("**EDGES:** A -> m -> y\nDERIVED: 0.9", "wrong_inference"),
        ("EDGES: a -> m, m -> y\nDERIVED: 0.3", "wrong_conclusion"),
        ("It seems likely.", "unclassified"),
    ],
)
def test_an_error_is_classed_by_where_the_working_went_astray(working, error_class):
    assert graded(POINT, f"{working}\nANSWER: 0.9").error_class == error_class
    assert graded(POINT, f"{working}\nANSWER: 0.3").error_class is None


@pytest.mark.parametrize(("count", "trials"), [(0, 12), (10, 12), (50, 50)])
def test_intervals_match_scipys(count, trials):
    assert wilson(count / trials, trials) == pytest.approx(binomtest(count, trials).proportion_ci(method="wilson"))


def test_twins_do_not_narrow_an_interval():
    grades = [graded(POINT, 0.3 * (group % 2), group=group) for group in range(10)]
    assert mean_of("", grades * 2).interval == mean_of("", grades).interval


def test_a_paired_difference_matches_agresti_and_mins_formula():
    pairs = [(1, 1)] * 10 + [(1, 0)] * 6 + [(0, 1)] * 2 + [(0, 0)] * 2
    first, second = ([graded(POINT, 0.3 * pair[side], group=at) for at, pair in enumerate(pairs)] for side in (0, 1))
    b, c, n = 6.5, 2.5, 22
    half = 1.959964 * (b + c - (b - c) ** 2 / n) ** 0.5 / n
    figure = difference("", first, second)
    assert (figure.value, *figure.interval) == pytest.approx((0.2, (b - c) / n - half, (b - c) / n + half))
