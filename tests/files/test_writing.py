import csv
import io

import pandas as pd
import pytest

from cfprob.errors import DataError
from cfprob.files.writing import csv_text, replacing, write_atomically


def test_text_stays_text_in_a_spreadsheet():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "-5", "a\r=b", " +x"], "n": [-1.5, 2, 3, 4, 5]}, index=list("-bcde"))
    assert list(csv.reader(io.StringIO(csv_text(table, index=True), newline=""))) == [
        ["index", "'=name", "n"],
        ["'-", "'=1+1", "-1.5"],
        ["b", "'@x", "2.0"],
        ["c", "-5", "3.0"],
        ["d", "a\n=b", "4.0"],
        ["e", "' +x", "5.0"],
    ]
    assert table.iloc[0, 0] == "=1+1"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.scm"
    write_atomically(path, "old")
    with pytest.raises(RuntimeError), replacing(path) as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_rewrite_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "model.scm", tmp_path / "link.scm"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_atomically(link, "né")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("né".encode(), 0o600)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DataError, match="cannot write .*nowhere"):
        write_atomically(tmp_path / "nowhere" / "model.scm", "")
