"""Real test data belongs to other people, so it is read in place, beside the checkout."""

import json
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def reference_cases(file_name):
    """The cases of one reference file as pytest parameters, or one skip where the file is absent."""
    path = SHARED_DATA / "reference" / file_name
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"{file_name} is not beside this checkout"))]
    return [pytest.param(case, id=case["name"]) for case in json.loads(path.read_text(encoding="utf-8"))]
