"""Can a model of untreated cells predict what a reagent does downstream of its target? See README.md."""

import argparse
from pathlib import Path

import pandas as pd

import cfprob

HERE = Path(__file__).parent
# Each reagent, its target, and the molecules that the target acts on directly.
REAGENTS = {
    "psitect": ("pip2", ["pkc"]),
    "pma": ("pkc", ["pka", "raf", "mek", "p38", "jnk"]),
    "b2camp": ("pka", ["raf", "mek", "erk", "akt", "p38", "jnk"]),
}
OTHER_REAGENTS = ["icam2", "aktinhib", "g0076", "u0126", "ly"]


def simulated_cells(count=800):
    """Untreated cells, and cells in which each reagent holds its target at one level."""
    truth = cfprob.load(HERE / "simulation.scm")
    treated = [
        cfprob.do(truth, {REAGENTS[reagent][0]: level}).sample(count, seed=seed).assign(**{reagent: 1})
        for seed, (reagent, level) in enumerate({"psitect": 3.0, "pma": 4.0, "b2camp": 7.0}.items(), start=1)
    ]
    return pd.concat([truth.sample(count), *treated]).fillna(0).assign(**dict.fromkeys(OTHER_REAGENTS, 0))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="the Sachs table, with a 0/1 column for each reagent")
path = parser.parse_args().table
cells = cfprob.read_table(path) if path else simulated_cells()
print(f"Cells from {path}" if path else "SIMULATED cells", end="\n\n")

untreated = cells[(cells[[*REAGENTS, *OTHER_REAGENTS]] == 0).all(axis=1)]
fitted = cfprob.fit(cfprob.load(HERE / "model.scm"), untreated)
print(fitted.report(), end="\n\n")

rows = []
for reagent, (target, children) in REAGENTS.items():
    # Only the target's level comes from the treated cells. The rest of them is the test.
    means = cells[cells[reagent] == 1].mean(numeric_only=True)
    for child in children:
        answer = cfprob.ask(fitted, f"E({child}[{target}={means[target]}])")
        rows.append((reagent, child, untreated[child].mean(), answer.point, means[child], "; ".join(answer.warnings)))
results = pd.DataFrame(rows, columns=["reagent", "molecule", "untreated", "predicted", "measured", "warnings"])
errors = results[["predicted", "untreated"]].sub(results["measured"], axis=0).abs().mean()

print(results.round(2).to_string(index=False), end="\n\n")
print(f"Mean error: {errors['predicted']:.2f} for the model, {errors['untreated']:.2f} for predicting no change.")
