import math

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfprob.errors import CfprobError, DataError
from cfprob.files.tables import read_table, tidy_table

CLEAN = "treated,plan,dose,count\n0,basic,1.5,74\n1,pro,-0.25,11514\n1,basic,1200.5,34\n"
VALUES = {
    "treated": [0, 1, 1],
    "plan": ["basic", "pro", "basic"],
    "dose": [1.5, -0.25, 1200.5],
    "count": [74, 11514, 34],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("11514", "11.514").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("11514", "11\u00a0514"),
    "thousands commas": CLEAN.replace("11514", '"11,514"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "title": "Trial; second arm\n\n" + CLEAN,
    "padded title": "Results, 2024;;;\n;;;\n" + GERMAN,
    "export notes": "Exported,2024-01-01\nBy,lab\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,,11622\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("expected", [(), VALUES.keys()], ids=["no hint", "hint"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_saved_form_reads_as_the_clean_table(saved, form, expected):
    assert read_table(saved(SAVED_FORMS[form]), expected).to_dict("list") == VALUES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "header and no rows"),
        ("x;y\n1;11.514\n", r"'y', row 2: '11.514' could have a decimal mark or a thousands"),
        ('x,y\n1,"11,514"\n', "decimal mark or a thousands"),
        ("x;y\n1;1.5\n0;2,5\n1;3.5\n", "row 3: '2,5' does not use '.'"),
        ("x,y\n1,2\n\n0,about 3\n1,4\n", "row 4: 'about 3' stands among numbers"),
        ("x,y\n1,2,5\n0,3\n", "row 2 has 3 cells"),
        ("x,y\n1,2\n0\n", "row 3 has 1 cell"),
        ('x,y\n1,"a\n0,b\n1,c\n', "row 2 cannot be read"),
        ("x,y,x\n1,2,3\n", "two columns are named 'x'"),
        ("1,2\n3,4\n", "add a header row"),
        ("x,y\n1,basic\n0,Basic\n", "'Basic' is nearly 'basic'"),
        ("x,z,y\na,b,2\nc,d,3\nTotal,,9\n", "row 4 is labelled 'Total'"),
        ("x,y\n1,é\n".encode("cp1252"), "UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_file_gets_a_message_with_the_cause(saved, content, cause):
    with pytest.raises(DataError, match=f"table.csv: .*{cause}"):
        read_table(saved(content), ["x", "y"])


def test_the_decimal_option_settles_a_doubt(saved):
    path = saved("x;y\n1;11.514\n")
    assert [read_table(path, decimal=mark)["y"][0] for mark in ".,"] == [11.514, 11514]


def test_a_doubt_in_an_unused_column_stops_nothing(saved):
    table = read_table(saved("x;price;note;note\n1;1.234;1;a\n0;2.345;see above;b\n"), ["x"])
    assert table["x"].tolist() == [1, 0]
    assert table["price"].tolist() == ["1.234", "2.345"]


def test_labels_are_kept_as_written(saved):
    columns = {
        "pain": ["None", "mild", "NA"],
        "site": ["01", "02", "10"],
        "smokes": ["yes", "No", "TRUE"],
        "children": ["0", "1", "2+"],
        "id": ["90071992547409931", "90071992547409932", "3"],
    }
    assert read_table(saved(pd.DataFrame(columns).to_csv(index=False)), columns).to_dict("list") == columns


def test_unknown_markers_are_empty_among_numbers_and_truth_words(saved):
    table = read_table(saved("x,y\n1,yes\nNA,NA\n,no\n"))
    assert table.isna().to_dict("list") == {"x": [False, True, True], "y": [False, True, False]}


def test_declared_labels_decide_what_a_cell_means(saved):
    path = saved("gene,month,rating,plan\nAA,01,1,pro\nAa,02,NA,NA\n")
    table = read_table(path, {"gene": ["AA", "Aa"], "month": (), "rating": ["NA"], "plan": ["pro", "basic"]})
    assert table.fillna("?").to_dict("list") == {
        "gene": ["AA", "Aa"],
        "month": [1, 2],
        "rating": ["1", "NA"],
        "plan": ["pro", "?"],
    }


def test_accents_have_one_spelling(saved):
    assert read_table(saved("cafe\u0301\nthe\u0301\nthé\n")).to_dict("list") == {"café": ["thé", "thé"]}


def test_one_column_with_decimal_commas(saved):
    assert read_table(saved("dose\n1,5\n2,25\n"))["dose"].tolist() == [1.5, 2.25]


def test_a_missing_file_suggests_its_neighbour(saved):
    with pytest.raises(DataError, match="no such file; did you mean 'table.csv'"):
        read_table(saved(CLEAN).with_name("tabel.csv"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_a_file_that_is_not_what_its_suffix_says_is_refused(saved, name):
    with pytest.raises(DataError, match=name):
        read_table(saved(CLEAN, name))


def test_parquet_keeps_a_named_index_and_is_tidied(tmp_path):
    frame = pd.DataFrame(VALUES).astype({"count": str}).set_index("treated")
    frame.to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").to_dict("list") == VALUES


def workbook(path, sheets, merge=None):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    if merge:
        page.merge_cells(merge)
    book.save(path / "t.XLSX")
    return path / "t.XLSX"


def test_a_workbook_with_notes_a_title_and_merged_cells(tmp_path):
    rows = [["Trial"], [], [None, "x ", "y", "n"], [None, 0, True, "1 200"], [None, None, False, 3], [None, 1, True, 4]]
    path = workbook(tmp_path, {"notes": [["About"], ["this"]], "data": rows}, merge="B4:B5")
    wanted = {"x": [0, 0, 1], "y": ["TRUE", "FALSE", "TRUE"], "n": [1200, 3, 4]}
    assert read_table(path, ["x", "y"]).to_dict("list") == wanted


def test_two_likely_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path, {"2023": [["x"], [0]], "2024": [["x"], [1]]})
    with pytest.raises(DataError, match="'2023', '2024'"):
        read_table(path, ["x"])
    assert read_table(path, sheet="2024")["x"].tolist() == [1]


def test_a_formula_with_no_result_does_not_pass_for_an_empty_cell(tmp_path):
    with pytest.raises(DataError, match="cell B2"):
        read_table(workbook(tmp_path, {"data": [["x", "y"], [1, "=A2*2"]]}))


def test_tidying_keeps_the_index_and_leaves_the_original():
    frame = pd.DataFrame(
        {" x ": [" 1", 2, None], "plan": pd.Categorical(["pro ", "basic", None]), "ok": [True, None, False]},
        index=["a", "a", "c"],
    )
    before = frame.copy()
    tidy = tidy_table(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert tidy.index.tolist() == ["a", "a", "c"]
    assert tidy["x"].tolist() == pytest.approx([1, 2, math.nan], nan_ok=True)
    assert tidy["plan"].tolist()[:2] == ["pro", "basic"]
    assert tidy["ok"].tolist() == [True, None, False]


def test_tidying_does_not_copy_numbers_or_recode_clean_categories():
    frame = pd.DataFrame({"x": np.arange(5.0), "size": pd.Categorical(list("ssllm"), list("sml"), ordered=True)})
    tidy = tidy_table(frame)
    assert np.shares_memory(tidy["x"].to_numpy(), frame["x"].to_numpy())
    assert tidy["size"].dtype == frame["size"].dtype


@pytest.mark.parametrize("name", ["law_school.csv", "sachs_with_conditions.tsv", "thornton_hiv.csv", "jobs2.csv"])
def test_real_tables_agree_with_pandas(shared_data, name):
    path = shared_data / "tables" / name
    peer = pd.read_csv(path, sep="\t" if name.endswith("tsv") else ",")
    pd.testing.assert_frame_equal(read_table(path), peer, check_dtype=False)


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5))
def test_floats_stored_as_text_come_back_exactly(values):
    assert tidy_table(pd.DataFrame({"x": [repr(value) for value in values]}))["x"].tolist() == values


@given(st.lists(st.sampled_from([*'xy01,;."\n\t -e\0é', "Total", "NA", "x,y\n"]), max_size=30))
def test_any_text_gives_a_table_or_a_typed_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(pieces), encoding="utf-8")
    try:
        assert read_table(path, ["x", "y"]).columns.is_unique
    except CfprobError as error:
        assert "fuzz.csv" in str(error)
