"""Would an applicant's score have been the same in the other group? See README.md."""

import argparse
from pathlib import Path

import numpy as np

import cfprob

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="the law school table, with race, LSAT, UGPA and ZFYA")
path = parser.parse_args().table
if path:
    students = cfprob.read_table(path)
    students["minority"] = (students["race"] != "White").astype(int)
else:
    students = cfprob.load(HERE / "simulation.scm").sample(2000)
students = students[["minority", "LSAT", "UGPA", "ZFYA"]]
print(f"Students from {path}" if path else "SIMULATED students", end="\n\n")

# With this many rows, SVI comes close to NUTS in a fraction of the time.
fitted = cfprob.fit(cfprob.load(HERE / "model.scm"), students, inference="svi")

# The predictor under audit never sees the group: it is a regression of law grades on the two marks.
weights = np.linalg.lstsq(students[["LSAT", "UGPA"]].assign(one=1), students["ZFYA"])[0]
audited = fitted.extend("score = {:.6f} * LSAT + {:.6f} * UGPA + {:.6f}".format(*weights))
unfairness = cfprob.ask(audited, "E(score[minority=0] - score | minority=1)")
print("What a minority applicant's score would gain in the majority:", unfairness, sep="\n", end="\n\n")

# Knowledge is the same in both worlds, so a ranking by it is counterfactually fair under this model.
applicants = students.drop(columns="ZFYA").groupby("minority").head(3)
queries = {"score": "E(score)", "score if switched": "E(score[minority=1-minority])", "knowledge": "E(knowledge)"}
answers = {name: cfprob.ask_each(audited, query, applicants)["point"] for name, query in queries.items()}
print(applicants.assign(**answers).round(2))
