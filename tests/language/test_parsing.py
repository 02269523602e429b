import contextlib
import math
import random
import re

import numpy as np
import pytest

from cfprob import SCM, CfprobError, ModelError, TooLarge, ask
from cfprob.language.evaluation import evaluate
from cfprob.language.intervals import interval_of
from cfprob.language.parsing import parse_model, parse_query
from cfprob.language.printing import expression_text, statement_text

EVERY_LINE = """
plan in {basic, "pro plus", 3}   # a comment with a ( and a '
plan ~ Categorical([0.2, 0.3,
                    0.5])
`blood pressure`, age in [-inf, 120]
r in -1..1000
hidden h
variable आयु
param b ~ Normal(0, 1)
noise ~ StudentT(3)
hidden = -noise ** 2 if plan == "basic" else {1: 2, 3: 4}[r] // 2
r, age -> x -> y
x <-> y
assume y[x=1] >= y[x=0]
assume 0.1 <= P(y=1 | x=1) <= 0.4
assume y has rank noise
"""


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "2", "0.5", "0", "-3"])
    left, right, third = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    operator = rng.choice(["+", "-", "*", "/", "//", "%", "<", "==", ">=", "!="])
    return rng.choice(
        [
            f"{left} {operator} {right}",
            f"({left}) {operator} ({right})",
            f"-({left})",
            f"({left}) ** 2",
            f"({left} if {right} else {third})",
            f"min({left}, {right})",
            f"abs({left})",
            f"(not (({left}) and ({right}) or ({third})))",
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_expressions_mean_what_they_do_in_python(seed):
    rng = random.Random(seed)
    for _ in range(40):
        text, values = random_expression(rng, 4), {"a": rng.choice([-2.0, 0.0, 1.5]), "b": 3.0}
        tree = parse_query(text)[0]
        assert np.array_equal(evaluate(parse_query(expression_text(tree))[0], values), evaluate(tree, values), True)
        try:
            expected = float(eval(text, dict(values)))
        except ZeroDivisionError:
            assert math.isnan(evaluate(tree, values)), text
            continue
        assert evaluate(tree, values) == pytest.approx(expected), text
        low, high = interval_of(tree, lambda name: (-2, 3))
        assert low - 1e-9 <= expected <= high + 1e-9, text


def test_every_kind_of_line_prints_back_to_itself():
    statements = parse_model(EVERY_LINE)
    assert parse_model("\n".join(map(statement_text, statements))) == statements
    assert SCM(statements).parents["x"] == ("age", "r")


def test_text_as_editors_save_it_reads_the_same():
    assert parse_model("\ufeffx  ->\ty\r\n\r\nx <-> y\u00a0\r") == parse_model("x -> y\nx <-> y")


def test_function_names_are_special_only_before_a_bracket():
    model = SCM.parse("E ~ Bernoulli(0.25)\nP = 1 - E\nexp = exp(0) * P")
    assert ask(model, "E(exp) + P(E=1 | P=0)").point == 1.75


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x -> y\ny -> z\nz -> x", "cycle: x -> y -> z -> x"),
        (
            "rain ~ Bernoulli(0.3)\n\nwet = rian",
            "line 3, column 7: no variable 'rian' in the model; did you mean 'rain'",
        ),
        ("x ~ Bernouli(0.3)", "line 1, column 5: there is no law 'Bernouli'; did you mean 'Bernoulli'"),
        ("x ~ Bernoulli(1.2)", "must lie in [0, 1]"),
        ("x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.6 + 0.5 * x)", "Bernoulli(1.1) when x=1"),
        ("x ~ Categorical([0.5, 0.52])", "sum to 1"),
        ("x ~ Normal(0, 1)\ny ~ Normal(x, -1)", "scale must be above 0"),
        ("x = 1\nx ~ Normal(0, 1)", "'x' is defined twice; the first is on line 1"),
        ("x in {0, 1}\nx = 2", "outside the domain"),
        ("x in {0, 1}\nx ~ Poisson(2)", "outside its domain"),
        ("x = 1\nx <-> y", "cannot take '<->'"),
        ("x -> y\ny = 1", "does not use 'x'"),
        ("x = (1 +\ny = 2", "line 1, column 5: '(' is never closed"),
        ("x = 2^3", "write a power as '**'"),
        ("x ~ Normal(0)", "takes 2 arguments"),
        ("x = sigmod(1)", "did you mean 'sigmoid'"),
        ("x -> y\nassume Y[x=1] >= y[x=0]", "did you mean 'y'"),
        ("x -> y\nassume y has rnak noise", "did you mean 'rank'"),
        ("p in {a, b}\ny = p + 1", "has labels"),
        ("x = __import__('os')", "no function '__import__'"),
        ("# nothing", "no variables"),
    ],
)
def test_a_bad_model_names_its_cause(text, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        SCM.parse(text)


def test_rounded_probabilities_are_rescaled():
    assert ask(SCM.parse("x ~ Categorical([0.33, 0.33, 0.33])"), "P(x=1)").point == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "text",
    [
        "x = " + "(" * 60 + "1" + ")" * 60,
        "x = " + "-" * 5000 + "y",
        "#" * 2_000_001,
        "x = " + "(0 < " * 45 + "1" + " < 2)" * 45,
    ],
    ids=["brackets", "signs", "length", "doubling"],
)
def test_text_past_a_limit_is_refused(text):
    with pytest.raises(TooLarge, match="limit"):
        SCM.parse(text)


def mutated(rng, text):
    pieces = re.findall(r"\w+|\s+|.", text)
    spare = [*pieces, *"()[]{}|,=~`\"'\\\0é", "1e400", "inf", "**", "..", "True", "P", "not ", " in "]
    for _ in range(rng.randint(1, 3)):
        position = rng.randrange(len(pieces))
        pieces[position : position + rng.randint(0, 2)] = rng.choices(spare, k=rng.randint(0, 2)) or [""]
    return "".join(pieces)


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_a_result_or_a_cfprob_error(seed):
    rng = random.Random(seed)
    text = 'p in {a, b}\np ~ Categorical([0.5, 0.5])\nx ~ Bernoulli(0.5)\ny = x + {"a": 1, "b": 2}[p] if x else 0'
    queries = ["P(y[x=1] > y[x=0] | p=a)", "ate(x, y, treated=0) / 2", "E(y[x~Bernoulli(0.3), p=b] | y in {1, 2})"]
    model = SCM.parse(text)
    for _ in range(150):
        with contextlib.suppress(CfprobError):
            SCM.parse(mutated(rng, rng.choice([text, EVERY_LINE]))).sample(2)
        try:
            answer = ask(model, mutated(rng, rng.choice(queries)))
        except CfprobError:
            continue
        assert answer.range[0] <= answer.point <= answer.range[1]
