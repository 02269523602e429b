"""A man chose a drug and died. Would he have lived without it? See README.md."""

from pathlib import Path

import cfprob

model = cfprob.load(Path(__file__).with_name("model.scm"))
query = "pn(drug, died)"


def studies(population):
    """The survey and the trial, as exact shares or as samples of 2,000 people each."""
    cells = {"drug": [0, 0, 1, 1], "died": [0, 1, 0, 1]}
    options = {"weight": "people", "population": population}
    return (
        cfprob.Dataset({**cells, "people": [972, 28, 998, 2]}, **options),
        cfprob.Dataset({**cells, "people": [986, 14, 984, 16]}, randomized=["drug"], **options),
    )


survey, trial = studies(population=True)
from_trial = cfprob.ask(model, query, trial)
from_both = cfprob.ask(model, query, [survey, trial])
from_samples = cfprob.ask(model, query, list(studies(population=False)))

print("From the trial alone:", from_trial, sep="\n", end="\n\n")
print("From the trial and the survey, taken as exact:", from_both, sep="\n", end="\n\n")
print("From both, allowing for their size:", from_samples, sep="\n")
