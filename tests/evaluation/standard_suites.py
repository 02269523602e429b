"""Suites made once for all the tests, and a solver that reads their keys."""

from functools import cache

from cfprob.evaluation import generate_suite

suite = cache(generate_suite)


def from_key(*suites):
    """A perfect solver that does not depend on the engines."""
    answers = {item.question.id: f"ANSWER: {item.answer}" for each in suites for item in each}
    return lambda question: answers[question.id]
