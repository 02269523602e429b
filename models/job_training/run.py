"""Did job training raise earnings, and could a survey have told us? See README.md."""

import argparse
from pathlib import Path

import pandas as pd

import cfprob

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--experiment", help="the NSW table; by default the copy in the causaldata package")
parser.add_argument("--survey", help="the CPS table; likewise")
paths = parser.parse_args()


def table(path, packaged):
    if path:
        return cfprob.read_table(path)
    import causaldata

    return getattr(causaldata, packaged).load_pandas().data


model = cfprob.load(Path(__file__).with_name("model.scm"))
experiment, survey = table(paths.experiment, "nsw_mixtape"), table(paths.survey, "cps_mixtape")
randomised = cfprob.ask(model, "ate(treat, re78)", cfprob.Dataset(experiment, randomized=["treat"]))

# LaLonde's test: throw the experiment's controls away, and compare its trainees with a survey instead.
observational = pd.concat([experiment[experiment["treat"] == 1], survey], ignore_index=True)
gap = cfprob.ask(model, "E(re78 | treat=1) - E(re78 | treat=0)", observational)
adjusted = cfprob.ask(model, "ett(treat, re78)", observational)
doubted = cfprob.ask(model.extend("treat <-> re78"), "ett(treat, re78)", observational)

print("The experiment:", randomised, sep="\n", end="\n\n")
print("Trainees against the survey, as they are:", gap, sep="\n", end="\n\n")
print("The same, adjusted for background:", adjusted, sep="\n", end="\n\n")
print("The same, if something unmeasured drives both:", doubted, sep="\n")
