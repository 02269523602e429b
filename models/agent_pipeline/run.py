"""An agent's answer was rejected. Would fetching more passages have saved it? See README.md."""

import pyro
import pyro.distributions as dist
import torch

import cfprob


def agent():
    """One question, through retrieve, generate and judge. The rates are invented."""
    hard = pyro.sample("hard", dist.Bernoulli(0.3))
    deep_search = pyro.sample("deep_search", dist.Bernoulli(0.5))
    retrieved = pyro.sample("retrieved", dist.Bernoulli(0.7 - 0.4 * hard + 0.2 * deep_search))
    correct = pyro.sample("correct", dist.Bernoulli(torch.where(retrieved == 1, 0.9 - 0.2 * hard, 0.2)))
    pyro.sample("score", dist.Normal(4 + 4 * correct, 1.5))


model = cfprob.SCM.from_pyro(agent)
# The log of a run shows its setting and the judge's score, and not whether the answer was really right.
run = {"deep_search": 0, "score": 3.5}
query = "P(correct[deep_search=1]=1)"

any_run = cfprob.ask(model, query)
this_run = cfprob.ask(model, query, evidence=run)
# A deeper search keeps every passage that a shallow one finds, and the right passage never spoils an answer.
monotone = model.extend("assume retrieved has rank noise\nassume correct has rank noise")
this_run_if_monotone = cfprob.ask(monotone, query, evidence=run)

print("A SIMULATED agent:", model, sep="\n")
print("Any question, with a deep search:", any_run, sep="\n", end="\n\n")
print("This question, from the rates alone:", this_run, sep="\n", end="\n\n")
print("This question, if more context never hurts:", this_run_if_monotone, sep="\n")
