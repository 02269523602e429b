"""A payment screen: a classifier scores each payment, and those over a threshold go to review.

The payments are simulated. The classifier is a real logistic regression, trained on simulated history.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from cfprob.episodes import observation, pipeline

SAVED_PER_FRAUD = 50
COST_PER_REVIEW = 25
PAYMENTS_PER_DAY = 200
FEATURES = {"full": ["size", "distance", "haste"], "no_haste": ["size", "distance"]}


@cache
def simulate(day, count=PAYMENTS_PER_DAY):
    """A day's payments, with the truth that only a review reveals."""
    generator = np.random.default_rng(day)
    table = pd.DataFrame(generator.normal(size=(count, 3)), columns=FEATURES["full"])
    return table.assign(fraud=generator.random(count) < expit(table @ [1.5, 1.0, 0.8] - 1.5))


def payments_of(day):
    return simulate(day).drop(columns="fraud")


@cache
def weights_of(classifier):
    history = simulate(0, 5000)
    design, fraud = history[FEATURES[classifier]].assign(one=1.0).to_numpy(), history["fraud"].to_numpy()

    def loss(weights):
        logits = design @ weights
        return np.mean(np.logaddexp(0, logits) - fraud * logits)

    return minimize(loss, np.zeros(design.shape[1])).x


@observation(values=(False, True))
def review(day, payment):
    """Whether a payment was fraud. Once the day is over, one that was not reviewed can no longer be."""
    return bool(simulate(day)["fraud"].iloc[payment])


@pipeline("review.db", metric="net", model="logistic regression", unobserved="increasing")
def screen(day, payments, threshold=0.2, classifier="full"):
    """The day's fraud losses avoided, less the cost of its reviews."""
    scores = expit(payments[FEATURES[classifier]].assign(one=1.0) @ weights_of(classifier))
    flagged = np.flatnonzero(scores >= threshold)
    caught = sum(review(day, payment) for payment in flagged)
    return {"net": SAVED_PER_FRAUD * caught - COST_PER_REVIEW * len(flagged), "flagged": len(flagged)}
