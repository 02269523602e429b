"""The page was slow, and so was nearly every service. Which one started it? See README.md."""

import argparse
from pathlib import Path

import cfprob
from cfprob.attribution import attribute_outcome

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="latencies, with a column for each service and the incident last")
path = parser.parse_args().table
if path:
    log = cfprob.read_table(path)
    usual, incident = log.iloc[:-1], log.iloc[-1]
else:
    system = cfprob.load(HERE / "simulation.scm")
    usual, incident = system.sample(2000), cfprob.do(system, {"database": 60}).sample(1, seed=1).iloc[0].round()
print(f"Latencies from {path}" if path else "SIMULATED latencies, with a fault put into the database", end="\n\n")
print(usual.median(numeric_only=True).to_frame("usual").assign(incident=incident).round(), end="\n\n")

fitted = cfprob.fit(cfprob.load(HERE / "model.scm"), usual)
blame = attribute_outcome(fitted, "page", incident)
culprit = blame.contributions.idxmax()
mended = cfprob.ask(fitted, f"E(page[{culprit}={usual[culprit].median():.1f}])", evidence=incident)

print(blame, end="\n\n")
print(f"This request, had {culprit} been as fast as usual:", mended, sep="\n")
