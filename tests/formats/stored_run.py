"""The pipeline and the inputs behind the run in `ledger_0001_every_entry.sql`."""

import datetime
import math
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pandas as pd

from cfprob.episodes import choose, outside, pipeline

PLAIN_VALUES = {
    "json": [None, True, 3, 2.5, "pró", {"a": []}],
    "collections": [(1, 2), {3}, frozenset({4}), {5: "five"}, range(1, 7, 2)],
    "numbers": [math.inf, Decimal("0.10")],
    "times": [datetime.date(2026, 3, 1), datetime.datetime(2026, 3, 1, 12), pd.Timestamp("2026-03-01 12:00")],
    "others": [b"\x00\xff", Path("/no/such/file"), HTTPStatus.OK],
}
ARRAYS = {
    "array": np.array([[1.5, 2.0]]),
    "objects": np.array([["a", 1]], dtype=object),
    "series": pd.Series([1, 2], name="s"),
    "table": pd.DataFrame({"x": [1, 2]}),
}


def serving(ledger, quote):
    price = outside(name="price")(quote)

    @pipeline(ledger, metric="cost", outcome_range=(0, 100), version="1", model="small", provider="local")
    def serve(load, extras, batch=1.0, seed=None):
        fee = {"free": 0, "paid": 0}[choose("plan", {"free": 0.75, "paid": 0.25}, context={"load": load})]
        return {"cost": batch * price(load) + fee, "load": load}

    return serve
