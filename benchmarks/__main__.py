"""Run every `bench_NAME.py`, or those whose names are given. Each has a `run()` that yields `Figure`s."""

import sys
from importlib import import_module
from pathlib import Path

names = sys.argv[1:] or sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
print("| Work | Against | cfprob | Peer | Ratio | Target ratio |\n|---|---|---|---|---|---|")
for name in names:
    for figure in import_module(f"benchmarks.bench_{name}").run():
        print(figure, flush=True)
