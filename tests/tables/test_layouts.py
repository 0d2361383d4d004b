"""Tables that do not sit squarely under their header, read whole and in parts."""

import datetime
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from notices import allow

import bayes_decide as bd
from bayes_decide.tables.io import parts
from bayes_decide.tables.io.conventions import ReadOptions

# As R 4 writes it with write.table(frame, sep = "~"). By default the cells are parted by spaces.
R_TABLE = r""""age"~"site"~"note"
"1"~54~"New York"~"say \"hi\", ok"
"2"~NA~"AD"~"5\" nail"
"7"~31~NA~"plain"
"""
CASES = [["age", "site", "outcome"], [54, "Oslo", "ill"], [44, "Rome", "well"], [31, "Oslo", "ill"]]
EXPECTED = {"age": [54, 44, 31], "site": ["Oslo", "Rome", "Oslo"], "outcome": ["ill", "well", "ill"]}


def read(text, **options):
    return bd.read_table(io.StringIO(text), **options)


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def read_sheet(rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(file := io.BytesIO())
    return bd.read_table(io.BytesIO(file.getvalue()))


@pytest.fixture
def streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 100)
    monkeypatch.setattr(parts, "_HEAD_BYTES", 300)

    def frames(text):
        (path := tmp_path / "t.csv").write_text(text, encoding="utf-8")
        found = [part().cells.frame for part in parts.PartedFile.open(str(path), ReadOptions(), ()).parts]
        assert len(found) > 2
        return found

    return frames


@pytest.mark.parametrize("delimiter", " \t,;")
def test_r_leaves_its_row_names_without_a_heading(delimiter):
    with pytest.warns(bd.Notice, match="one name too few"):
        frame = read(R_TABLE.replace("~", delimiter))
    assert frame.astype(object).fillna("gap").to_dict("list") == {
        "column 1": ["1", "2", "7"],
        "age": [54, "gap", 31],
        "site": ["New York", "AD", "gap"],
        "note": ['say "hi", ok', '5" nail', "plain"],
    }


@allow("The header has one name too few")
def test_every_part_of_rs_table_has_the_same_columns(streamed):
    rows = "".join(f'"{row}" {row}.5 "a \\"b\\"" {"" if row > 5 else 1}\n' for row in range(40))
    frame = pd.concat(streamed('"v" "note" "last"\n' + rows))
    assert frame.v.tolist() == [f"{row}.5" for row in range(40)]
    assert set(frame.note) == {'a "b"'}


def test_what_only_resembles_rs_table():
    assert list(read("k\tv\na\t1\t\nb\t2\t\n")) == ["k", "v"]
    assert list(read("Sales\tby city\nk\tv\tw\na\t1\t2\n")) == ["k", "v", "w"]
    assert bd.read_loss(io.StringIO("Costs;in euros\naction;0;1\nx;0;1\ny;2;0\n")).states == (0, 1)
    assert read('"k","v"\n"C:\\",1\n"a\\""b",2\n').k.tolist() == ["C:\\", 'a\\"b']
    with pytest.raises(ValueError, match="Row 2 has 3 cells"):
        read("id,weight\n1,70,5\n2,81,2\n")


def test_the_row_names_of_a_resampled_frame_are_no_measurement():
    assert read('"","v"\n"7",1\n"3",2\n"7.1",1\n').attrs["kinds"]["column 1"] == "identifier"
    assert read(",v\n0.0,1\n0.5,2\n").attrs["kinds"]["column 1"] == "number"


@pytest.mark.parametrize("units", [["-", "", ""], ["-", "-", "-"], ["[-]", "", "(–)"], ["---", "----", "-=-=-"]])
def test_a_row_of_dashes_is_no_case(units):
    rows = [CASES[0], units, *CASES[1:]]
    for reading in (lambda: read(as_csv(rows)), lambda: read_sheet(rows)):
        with pytest.warns(bd.Notice, match="Row 2 holds only dashes.*--data-row"):
            assert reading().to_dict("list") == EXPECTED
    assert len(read(as_csv(rows), data_row=2, categorical="age")) == 4


def test_qualtrics_gives_a_workbook_two_header_rows():
    with pytest.warns(bd.Notice, match="survey's header runs down to row 2"):
        assert read_sheet([["ResponseId", "Q1"], ["Response ID", "How old?"], ["R_1", 30]]).Q1.tolist() == [30]
    assert len(read("field,kind\nResponse ID,text\nage,number\n")) == 2


@pytest.mark.parametrize("row", [2, 3])
def test_a_remark_beside_a_case_does_not_make_it_the_header(row):
    with pytest.warns(bd.Notice, match=f"Row {row} has a cell beyond"):
        assert read_sheet(CASES, **{f"D{row}": "check"})[CASES[0]].to_dict("list") == EXPECTED


@pytest.mark.parametrize("rows", [CASES[1:], [["age", "", "outcome"], *CASES[1:]], ["ab", "cd", "xyz", "ef"]])
def test_a_header_that_may_be_a_case_gets_a_word(rows):
    with pytest.warns(bd.Notice, match="is read as the header, but may be a case"):
        read_sheet(list(map(list, rows)))


def test_a_remark_below_and_beside_the_table_is_no_case():
    with pytest.warns(bd.Notice, match="Row 9 has nothing under the header"):
        assert read_sheet(CASES, F9="checked").to_dict("list") == EXPECTED


@pytest.mark.parametrize("place", ["XFD1048576", "A1048576", "ZZ20000", "XFD30"])
def test_a_cell_in_a_far_corner_is_left_out(place):
    with pytest.warns(bd.Notice, match=f"Cell {place} of the workbook is far from any table"):
        assert read_sheet(CASES, **{place: " "}).to_dict("list") == EXPECTED


def test_cases_far_below_the_rest_are_kept():
    far = {f"{letter}{200_000 + row}": value for row in (0, 1) for letter, value in zip("ABC", CASES[1], strict=True)}
    assert read_sheet(CASES, **far).age.tolist() == [54, 44, 31, 54, 54]


def test_an_excel_97_workbook():
    """Written by xlwt: a hidden sheet, and then one with a title, a cell merged down, dates and #NULL!."""
    frame = bd.read_table(Path(__file__).with_name("clinic.xls"))
    np.testing.assert_array_equal(frame.pop("marker"), [6.84, np.nan, -0.5])
    assert frame.to_dict("list") == {
        "site": ["Köln", "Köln", "Łódź"],
        "age": [54, 44, 31],
        "seen": [datetime.datetime(2021, 1, day) for day in (4, 5, 6)],
        "outcome": ["ill", "well", "ill"],
    }


def test_a_zipped_export_is_not_called_a_damaged_workbook():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("survey.csv", as_csv(CASES))
    with pytest.raises(ValueError, match="zip archive of 'survey.csv'.*Unpack"):
        bd.read_table(io.BytesIO(file.getvalue()))


def test_long_rows_beyond_the_head_are_read():
    cell = "é" * 200_000
    assert read("k;v\r" + f"{cell};1,5\r" * 6).to_dict("list") == {"k": [cell] * 6, "v": [1.5] * 6}


@allow(r"Row \d+ has a cell beyond the header's last name")
def test_a_column_with_no_name_does_not_shift_the_parts(streamed):
    rows = ["a,1.5,\n"] * 100
    early = streamed("".join(["k,v,\n", "a,1.5,hm\n", *rows]))
    assert {tuple(frame) for frame in early} == {("k", "v", "column 3")}
    with pytest.warns(bd.Notice, match="'column 3' is empty in the first rows.*--no-stream"):
        late = streamed("".join(["k,v,\n", *rows, "a,1.5,hm\n"]))
    assert {tuple(frame) for frame in late} == {("k", "v")}


def test_totals_that_no_part_can_check_get_a_word(streamed):
    with pytest.warns(bd.Notice, match="Row 102 is read as a case, but may hold totals"):
        streamed("k,v\n" + "a,1.5\n" * 100 + "Total,150\n")
