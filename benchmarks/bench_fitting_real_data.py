"""Fits to public tables: individual effects on IHDP, and conditions of Sachs and others (2005) that the fit never saw.

The tables are read from `../shared/data`. `make bench` installs DoWhy.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import cfprob
from benchmarks.bench_fitting import with_dowhy
from benchmarks.measuring import Figure

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TARGETS = {"g0076": "pkc", "psitect": "pip2", "u0126": "mek", "pma": "pkc", "b2camp": "pka"}


def ihdp() -> Iterator[Figure]:
    covariates = [f"x{index}" for index in range(1, 26)]
    table = pd.read_csv(DATA / "tables" / "ihdp_npci_1.csv", names=["t", "y", "other", "mu0", "mu1", *covariates])
    rows, edges = table[["t", "y", *covariates]], [(cause, "y") for cause in ("t", *covariates)]
    fitted = cfprob.fit(cfprob.SCM.parse("\n".join(map(" -> ".join, edges))), rows)
    imagine = with_dowhy(edges, rows)
    effects = (
        cfprob.ask_each(fitted, "ate(t, y)", rows)["point"],
        imagine(rows, "t", 1)["y"] - imagine(rows, "t", 0)["y"],
    )
    ours, peer = (np.sqrt(np.mean((effect - table["mu1"] + table["mu0"]) ** 2)) for effect in effects)
    yield Figure("IHDP: RMSE of individual effects", "DoWhy-gcm, automatic", ours, peer, None, unit="")


def sachs() -> Iterator[Figure]:
    """Each reagent is taken to set its target alone, to the levels measured. Its effects' means are predicted."""
    table = pd.read_csv(DATA / "tables" / "sachs_with_conditions.tsv", sep="\t")
    edges = re.findall(r"(\w+) --> (\w+)", (DATA / "graphs" / "sachs_consensus.tetrad.txt").read_text())
    model = cfprob.SCM.parse("\n".join(map(" -> ".join, edges)))
    proteins = list(model.parents)
    conditions = {reagent: table.loc[table[reagent] == 1, proteins] for reagent in TARGETS}
    untargeted = table.loc[table[[*TARGETS, "aktinhib", "ly"]].sum(axis=1) == 0, proteins]
    for left_out, target in TARGETS.items():
        others = [cfprob.Dataset(conditions[name], randomized=TARGETS[name]) for name in TARGETS if name != left_out]
        fitted, seen = cfprob.fit(model, [untargeted, *others]), conditions[left_out]
        levels = seen[target].quantile(np.arange(0.05, 1, 0.1))
        predicted = pd.concat(
            cfprob.do(fitted, {target: level}).sample(1000, seed) for seed, level in enumerate(levels)
        )
        effects = [name for name in proteins if _descends(model, name, target)]
        ours, peer = ((guess[effects].mean() - seen[effects].mean()).abs().mean() for guess in (predicted, untargeted))
        work = f"Sachs, {left_out} left out: mean error in the log levels below {target}"
        yield Figure(work, "predicting no change", ours, peer, None, unit="")


def _descends(model: cfprob.SCM, name: str, cause: str) -> bool:
    return any(parent == cause or _descends(model, parent, cause) for parent in model.parents[name])


def run() -> Iterator[Figure]:
    yield from ihdp()
    yield from sachs()
