import pytest

import cfprob
from cfprob.evaluation import evaluate
from cfprob.evaluation.suites import RECIPES
from tests.evaluation.standard_suites import from_key, suite


@pytest.mark.parametrize("name", RECIPES)
def test_cfprob_agrees_with_the_oracle_on_every_item(name):
    report = evaluate(suite(name), "cfprob")
    assert report.warnings == ()
    assert report.passed
    for graded in report.grades:
        expected, reply = graded.item.expected, graded.reply
        if expected.bounds:
            assert (reply.numbers[0], reply.numbers[-1]) == pytest.approx(expected.bounds, abs=1e-6)
            assert (reply.form == "point") == (expected.status == "identified")
        else:
            assert reply.numbers == expected.values


def test_a_storys_model_and_query_say_what_its_words_do():
    report = evaluate(suite("stories", size=50), lambda q: cfprob.ask(cfprob.SCM.parse(q.model), q.query))
    assert report.outcomes["correct"] == 50


@pytest.mark.parametrize("name", RECIPES)
def test_the_key_passes_and_guessing_or_abstaining_fails(name):
    assert evaluate(suite(name), from_key(suite(name))).figures["accuracy"].value == 1
    assert not evaluate(suite(name), "random").passed
    assert not evaluate(suite(name), "abstainer").passed


def test_skipping_abduction_collapses_every_t1_answer():
    report = evaluate(suite("t1"), "interventional")
    figures = {name: figure.value for name, figure in report.figures.items()}
    assert figures == {"accuracy": 0, "pairs": 0, "collapsed": 1, "repeated": 0, "unmoved": 1}
    assert not report.passed


@pytest.mark.parametrize(("name", "size"), [("t2", 54), ("programs", 16), ("arithmetic", 12)])
def test_skipping_abduction_opens_the_whole_gap_between_rungs(name, size):
    report = evaluate(suite(name, size=size), "interventional")
    assert (report.figures["rung_gap"].value, report.passed) == (1, False)


def test_midpoints_fail_t3_by_fabrication_alone():
    report = evaluate(suite("t3", size=16), "midpoint")
    assert report.figures["fabrication_rate"].value == report.figures["identified_accuracy"].value == 1
    assert not report.passed


def test_abstaining_fabricates_nothing_and_still_fails_t3():
    report = evaluate(suite("t3"), "abstainer")
    assert (report.figures["fabrication_rate"].met, report.passed) == (True, False)


def test_knowing_only_everyday_names_shows_as_a_drop():
    key, scrambled = from_key(suite("t2")), {i.question.id for i in suite("t2") if i.tags["names"] == "scrambled"}
    report = evaluate(suite("t2"), lambda question: 2 if question.id in scrambled else key(question))
    assert report.figures["name_drop"].value == 1
