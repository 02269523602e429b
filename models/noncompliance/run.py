"""What would cholestyramine do if every patient took it? See README.md."""

from pathlib import Path

import cfprob

model = cfprob.load(Path(__file__).with_name("model.scm"))

# The published shares of each arm.
cells = {"took": [0, 0, 1, 1], "improved": [0, 1, 0, 1]}
shares = {0: [0.919, 0.081, 0, 0], 1: [0.315, 0.073, 0.139, 0.473]}
arms = [
    cfprob.Dataset({**cells, "share": share}, weight="share", population=True, do={"assigned": arm})
    for arm, share in shares.items()
]

offering = cfprob.ask(model, "ate(assigned, improved)", arms)
taking = cfprob.ask(model, "ate(took, improved)", arms)
among_compliers = cfprob.ask(model, "late(assigned, took, improved)", arms)

print("The effect of offering the drug:", offering, sep="\n", end="\n\n")
print("The effect of everyone taking it:", taking, sep="\n", end="\n\n")
print("The effect on those who take it only when it is offered:", among_compliers, sep="\n")
