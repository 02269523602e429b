import json
from dataclasses import replace

import pytest

from cfprob.errors import DataError, QueryError, TooLarge
from cfprob.evaluation import generate_suite, load_suite
from tests.evaluation.standard_suites import suite

# A change here makes old reports incomparable with new ones, so the suite's version must go up with it.
FROZEN = {
    "t1": (1, "1d4bda6a21f616a1c80dbc7082075c02791d888075a8d7056f09d47a549eee0d"),
    "t2": (1, "ebaa7a4ac39f8da03e05e1bb7464f344a01c193849e05b282778d759ea7767a1"),
    "t3": (1, "1c221d8d9bdd4f6382cd2462dfc4aecb5eb0661c6a2712e3fd4c9e6ddc1e29a8"),
    "stories": (1, "0ba3f8841e7f41eaa4148dc8a20cdd292ca85cfcd3d655b736c8fa18956a8d31"),
    "programs": (1, "cf1bbf16e0d2486d7758125489cf4734bacd87b0a357f3507e4b59b00e0193f9"),
    "arithmetic": (1, "8a88b2fb1b5367080ae207b793e7430db214cf71b06b318d48770f9a6346cbee"),
}


@pytest.mark.parametrize("name", FROZEN)
def test_suites_are_frozen(name):
    assert (suite(name).version, suite(name).hash) == FROZEN[name]


def test_the_seed_changes_the_items_and_their_ids():
    assert not {item.question.id for item in suite("t1", 0)} & {item.question.id for item in suite("t1", 1)}


def test_the_hash_ignores_which_optimal_vertex_a_solver_chose():
    bare = tuple(replace(item, witnesses=(), derivation="") for item in suite("t3"))
    assert replace(suite("t3"), items=bare).hash == suite("t3").hash


@pytest.mark.parametrize("name", FROZEN)
def test_an_export_loads_as_the_same_suite(name, tmp_path):
    suite(name).save(tmp_path / "suite.jsonl")
    assert load_suite(tmp_path / "suite.jsonl") == suite(name)


def test_an_export_without_its_key_tells_no_answer(tmp_path):
    suite("t3").save(path := tmp_path / "questions.jsonl", key=False)
    records = [json.loads(line) for line in path.read_text().splitlines()[1:]]
    assert {tuple(record) for record in records} == {("id", "kind", "text", "model", "query", "program", "prompt")}
    with pytest.raises(DataError, match="no answer key"):
        load_suite(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("% of cases", "% of days", 1), "hash does not match"),
        (lambda text: text.replace('"bounds": [0.0, 0.0]', '"bounds": [1.0, 1.0]', 1), "hash does not match"),
        (lambda text: text[: text.rindex("\n", 0, -1)], "hash does not match"),
        (lambda text: text[:-40], "line 13 is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade cfprob"),
        (lambda text: "id,answer\n", "not a suite"),
        (lambda text: "", "not a suite"),
    ],
)
def test_a_changed_export_is_refused(edit, message, tmp_path):
    suite("t1").save(path := tmp_path / "suite.jsonl")
    path.write_text(edit(path.read_text()))
    with pytest.raises(DataError, match=message):
        load_suite(path)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": "storys"}, QueryError, "did you mean 'stories'"),
        ({"name": "t2", "size": 100}, QueryError, "try 102"),
        ({"name": "stories", "size": 0}, QueryError, "above 0"),
        ({"name": "stories", "size": 10**9}, TooLarge, "at most"),
        ({"name": "t1", "split": "train"}, QueryError, "no split"),
        ({"name": "programs", "family": "whlie"}, QueryError, "did you mean 'while'"),
        ({"name": "t1", "seed": 0.5}, QueryError, "whole number"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        generate_suite(**arguments)
