"""Run the notebooks named, or all of them, and save their outputs in place without timestamps."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

# Importing Pyro in a kernel that has no widgets brings this warning, which would save a local path in the outputs.
os.environ["PYTHONWARNINGS"] = "ignore:IProgress not found"

for path in [Path(name) for name in sys.argv[1:]] or sorted(Path(__file__).parent.glob("*.ipynb")):
    print(path.name, flush=True)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, record_timing=False, coalesce_streams=True).execute(cwd=path.parent)
    nbformat.write(notebook, path)
