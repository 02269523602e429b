import pandas as pd
import pyarrow as pa
import pytest

from cfprob.errors import DataError
from cfprob.files.datasets import read_datasets
from cfprob.files.tables import expected_columns
from cfprob.model.dataset import Dataset
from cfprob.model.scm import SCM

MODEL = SCM.parse("x -> y\nz = (x == 'a')\nsite in {NA, EU}\nage ~ Normal(40, 9)\nhidden u")
COLUMNS = {"x": ["a", "b"], "y": [0, 1]}
ROWS = [{"x": " a", "y": "0"}, {"x": "b", "y": 1}]


def tables(data):
    return [dataset.table.to_dict("list") for dataset in read_datasets(data, MODEL)]


def test_every_way_to_give_a_table(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("x;y\na;0\nb;1\n")
    ways = [pd.DataFrame(ROWS), path, str(path), Dataset(ROWS), Dataset(path), COLUMNS, pa.table(COLUMNS)]
    assert [tables(way) for way in [*ways, ROWS]] == [[COLUMNS]] * 8
    assert tables(ways) == [COLUMNS] * 7
    assert tables(None) == tables([]) == []


def test_the_regime_and_the_index_are_kept():
    [dataset] = read_datasets(Dataset(pd.DataFrame(COLUMNS, index=["p", "q"]), do={"age": 3}), MODEL)
    assert (dataset.do, list(dataset.table.index)) == ({"age": 3}, ["p", "q"])


def test_something_that_is_no_table_is_refused():
    with pytest.raises(DataError, match="this int is not"):
        tables(3)


def test_a_model_says_what_it_knows_of_each_column():
    known = {"x": None, "y": None, "z": None, "site": ("NA", "EU"), "age": (), "n": ()}
    assert expected_columns(MODEL, "n") == known


def test_a_bad_cell_of_a_known_domain_is_left_for_the_model_to_judge():
    assert tables({"age": ["30", "old", "41"]}) == [{"age": ["30", "old", "41"]}]
    with pytest.raises(DataError, match="'old' stands among numbers"):
        tables({"y": ["30", "old", "41"]})
