"""Answers with known contents, to enter as claims."""

import numpy as np

from cfprob.answer import Answer

EVERYTHING = (-np.inf, np.inf)


def probability(value, **fields):
    fields = {"query": "P(y[x=0]=1)", "method": "exact", **fields}
    return Answer(status="identified", bounds=(value, value), range=(0, 1), **fields)


def bounded(lower, upper, **fields):
    return Answer(query="P(y[x=0]=1)", status="bounded", bounds=(lower, upper), range=(0, 1), method="lp", **fields)


def distribution(samples, **fields):
    mean, ends = float(np.mean(samples)), tuple(np.quantile(samples, [0.1, 0.9]))
    fields = {"query": "E(y[x=0])", "method": "pyro", "samples": np.asarray(samples), "interval80": ends, **fields}
    return Answer(status="identified", bounds=(mean, mean), range=EVERYTHING, **fields)
