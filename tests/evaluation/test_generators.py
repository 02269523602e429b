import ast
import re
from collections import Counter, defaultdict

import pytest

import cfprob
from cfprob.evaluation.generators.abduction import unmet_conditions
from cfprob.evaluation.generators.program_templates import TEMPLATES
from cfprob.evaluation.oracle.binary_models import Chance, Query, Rule
from tests.evaluation.standard_suites import suite

TOKEN = r"\b[jkvz][aeiou][a-z][aeiou][qv]\b"


def point(model, query):
    return cfprob.ask(cfprob.SCM.parse(model), query).point


@pytest.mark.parametrize("seed", range(3))
def test_t1_pairs_meet_the_four_conditions(seed):
    items = suite("t1", seed).items
    assert len(items) == 12
    for pair in zip(items[::2], items[1::2], strict=True):
        (asked, seen), (asked_too, seen_too) = (item.question.query.rstrip(")").split(" | ") for item in pair)
        model = pair[0].question.model
        assert (model, asked) == (pair[1].question.model, asked_too)
        assert sum(one != other for one, other in zip(seen, seen_too, strict=True)) == 1
        assert all(re.fullmatch(TOKEN, line.split()[0]) for line in model.splitlines())
        answers = [item.expected.bounds[0] for item in pair]
        assert abs(answers[0] - answers[1]) > 0.1
        for answer, evidence in zip(answers, (seen, seen_too), strict=True):
            assert abs(answer - point(model, f"{asked})")) > 0.1
            assert abs(answer - int(re.search(rf"{asked[2:7]}=(\d)", evidence)[1])) > 0.1


def test_a_pair_that_needs_no_abduction_is_caught():
    model = (Chance("rain", 50), Rule("wet", ({"rain": 1},)))
    pair = [Query("wet", {"rain": 1}, {"wet": value}) for value in (0, 1)]
    assert set(unmet_conditions(model, pair)) == {
        "the evidence changes the answer",
        "the interventional answer is wrong",
        "repeating the factual outcome is wrong",
        "the names are meaningless",
    }


def test_t2_has_100_items_on_each_rung_over_every_template_and_size():
    items = suite("t2").items
    assert Counter(item.rung for item in items) == {1: 100, 2: 100, 3: 100}
    assert len({item.tags["template"] for item in items}) == 9
    assert {len({name for edge in item.edges for name in edge}) for item in items} == {3, 4, 5, 6, 7}


def test_a_scrambled_twin_has_the_same_answer_and_none_of_the_names():
    twins = defaultdict(list)
    for item in suite("t2"):
        twins[item.group, item.rung].append(item)
    for everyday, scrambled in twins.values():
        assert everyday.expected == scrambled.expected
        assert all(re.fullmatch(TOKEN, name) for edge in scrambled.edges for name in edge)
        assert not any(re.search(rf"\b{name}\b", scrambled.question.text) for edge in everyday.edges for name in edge)


@pytest.mark.parametrize("field", ["text", "query"])
def test_t3_classes_are_in_the_same_proportion_under_every_wording(field):
    wordings = defaultdict(Counter)
    for item in suite("t3"):
        masked = re.sub(r"\d", "#", re.sub(TOKEN, "NAME.", getattr(item.question, field)))
        # Which chance is confounded, and so the order of the sentences, is free.
        wordings[len(masked), *sorted(masked.splitlines())][item.expected.status] += 1
    for counts in wordings.values():
        assert counts["identified"] == 6 * counts["bounded"] == 6 * counts["not_identified"] > 0


def test_t3_witnesses_fit_the_facts_and_reach_both_bounds():
    underdetermined = [item for item in suite("t3") if item.expected.status != "identified"]
    assert len(underdetermined) == 30
    for item in underdetermined[:12]:
        reached = [point(witness, item.question.query) for witness in item.witnesses]
        assert reached == pytest.approx(item.expected.bounds)
        name, rates = re.search(r"(\w+) depends on .* It is 1 (.*)\.", item.question.text).groups()
        for percent, setting in re.findall(r"in (\d+)% of cases where ([^;]+)", rates):
            query = f"P({name}=1 | {setting.replace(' is ', '=').replace(' and', ',')})"
            assert [point(witness, query) for witness in item.witnesses] == pytest.approx([int(percent) / 100] * 2)


@pytest.mark.parametrize("size", [1, 7, 50, 101])
def test_stories_are_balanced_at_any_size(size):
    answers = Counter(item.answer for item in suite("stories", size=size))
    assert answers.total() == size
    assert abs(answers["yes"] - answers["no"]) <= 1


def test_stories_cover_every_type_length_and_label_evenly():
    cells = Counter((item.tags["type"], item.tags["events"], item.answer) for item in suite("stories"))
    assert len(cells) == 5 * 5 * 2
    assert set(cells.values()) == {4}
    for item in suite("stories"):
        assert len(set(re.findall(TOKEN, item.question.text.lower()))) == int(item.tags["events"])


def control_flow(source):
    def outline(node):
        blocks = [getattr(node, name, None) for name in ("body", "orelse")]
        return type(node).__name__, [[outline(inner) for inner in block] for block in blocks if isinstance(block, list)]

    return str(outline(ast.parse(source)))


def test_train_and_test_programs_share_no_control_flow():
    train, test = (
        {control_flow(item.question.program.source) for item in suite("programs", split=split)}
        for split in ("train", "test")
    )
    assert len(train) + len(test) == sum(map(len, TEMPLATES.values()))
    assert not train & test


def test_train_and_test_word_problems_share_no_formula():
    train, test = (
        {re.sub(r"\d+", "#", item.question.model.split("y = ")[1]) for item in suite("arithmetic", split=split)}
        for split in ("train", "test")
    )
    assert len(train) == len(test) == 3
    assert not train & test


def test_each_program_has_a_twin_whose_one_output_is_among_its_own():
    items = suite("programs").items
    assert {item.tags["family"] for item in items} == {"if_else", "if_else-long", "while", "multi_r"}
    for hidden, revealed in zip(items[::2], items[1::2], strict=True):
        assert hidden.question.program.source == revealed.question.program.source
        (output,) = revealed.expected.values
        assert output in hidden.expected.values
    assert 30 < sum(len(item.expected.values) > 1 for item in items) < 70
