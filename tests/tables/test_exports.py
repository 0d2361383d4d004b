"""Files as other programs write them, and as we write them back."""

import csv
import io
import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_decide as bd
from bayes_decide.core.blocks import LARGE_JOB
from bayes_decide.core.files import replacing
from bayes_decide.core.notices import recorded_notices
from bayes_decide.tables.io.cells import read_cells
from bayes_decide.tables.io.columns import Column
from bayes_decide.tables.io.conventions import ReadOptions, read_number
from bayes_decide.tables.io.parts import PartedFile

ROWS = 120


def read(text, encoding="utf-8", **options):
    return bd.read_table(io.BytesIO(text.encode(encoding)), **options)


def column(name, cells, **options):
    frame = read(pd.DataFrame({"k": "x", name: list(cells)}).to_csv(index=False), **options)
    return frame.attrs["kinds"][name], frame[name]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("label", ["Ͱ", "°C±½", "ÉÈÀÇ", "虫版", "\x1b[31mx", "charset=cp1252 é"])
def test_a_short_file_of_symbols_is_not_taken_for_another_encoding(label, encoding):
    assert read(f"k,v\n{label},1\n", encoding).k[0] == label


@pytest.mark.parametrize("label", ["ab²", "²", "Köln", "5 €"])
def test_windows_text_is_not_taken_for_utf_16(label):
    with pytest.warns(bd.Notice, match="read as cp1252"):
        assert read(f"k,v\n{label},0\n", "cp1252", categorical="k").k[0] == label


def test_an_assumed_encoding_is_named():
    with pytest.warns(bd.Notice, match="read as cp1252.*--encoding"):
        read("city,v\nŁódź,1\n", "cp1250")
    assert bd.read_table(io.BytesIO("city,v\nŁódź,1\n".encode("cp1250")), encoding="cp1250").city[0] == "Łódź"
    with pytest.raises(ValueError, match="cannot be read as ascii"):
        bd.read_table(io.BytesIO("city,v\nŁódź,1\n".encode()), encoding="ascii")


def test_an_accent_in_the_last_of_many_rows_settles_the_encoding():
    text = "k,v\n" + "a,1\n" * 300_000 + "Köln,2\n"
    assert read(text).k.iloc[-1] == "Köln"
    with pytest.warns(bd.Notice, match="read as cp1252"):
        assert read(text, "cp1252").k.iloc[-1] == "Köln"


@pytest.mark.parametrize("content", ["k,v\né,1\nb,é".encode()[:-1], b"k,v\na,1\nb\0,2\n", b"\x89PNG\r\n\x1a\n\0\0"])
def test_bytes_that_are_not_whole_text_are_refused(content):
    with pytest.raises(ValueError, match="--encoding"):
        bd.read_table(io.BytesIO(content))


def test_redcap_with_labels_has_a_status_for_each_form():
    with pytest.warns(bd.Notice, match="Each form has a column 'Complete"):
        table = read('"Record ID",Age,Complete?,Weight,Complete?\n1,34,Complete,70.5,Incomplete\n')
    assert table.loc[0, ["Complete? 1", "Complete? 2"]].tolist() == ["Complete", "Incomplete"]


def test_a_long_file_reads_like_a_short_one_with_its_notices_in_order():
    header, rows = "a;b;c;d\n", "1,5;-;Yes;.5\n-2,25;3;yes;#DIV/0!\n-;4;no;2.5\n" * 4
    with recorded_notices() as expected:
        short = read(header + rows)
    with recorded_notices() as notices:
        long = read(header + rows * (copies := LARGE_JOB // 10))
    assert len(expected) > 3
    assert notices == expected
    pd.testing.assert_frame_equal(long, pd.concat([short] * copies, ignore_index=True))


@pytest.mark.parametrize("shift", range(8))
def test_a_line_break_in_a_cell_is_kept_wherever_the_parsers_blocks_end(shift):
    text = "k" + "k" * shift + "\r\n" + '"a\r\nb"\r\n' * 150_000
    assert set(read_cells(io.BytesIO(text.encode()), ReadOptions(), ()).frame.iloc[:, 0]) == {"a\r\nb"}


@pytest.mark.parametrize(("delimiter", "end"), [("\x1f", ""), (",", "\x1a")])
def test_control_characters_leave_windows_text_readable(delimiter, end):
    with pytest.warns(bd.Notice, match="read as cp1252"):
        assert read(f"k{delimiter}v\nKöln{delimiter}1\n{end}", "cp1252", delimiter=delimiter).k[0] == "Köln"


def test_a_row_of_several_megabytes_is_read_and_a_far_longer_one_refused():
    rows = "k,v\n" + "a,1\n" * 300_000
    assert len(read(rows + "x" * 5_000_000 + ",2\n").k.iloc[-1]) == 5_000_000
    with pytest.raises(ValueError, match="row of over 16 MB"):
        read(rows + "x" * 40_000_000 + ",2\nb,3\n")


def test_a_long_cell_is_read_and_no_global_limit_changes():
    limit = csv.field_size_limit()
    assert len(read("k,v\n" + "x" * 2 * limit + ",1\n").k[0]) == 2 * limit
    assert csv.field_size_limit() == limit


def test_any_character_can_be_the_delimiter():
    assert read('k§v\n"a§b"§1\n', delimiter="§").to_dict("list") == {"k": ["a§b"], "v": [1]}


@pytest.mark.parametrize(
    "head",
    [
        'id,age,outcome\nID,"How old,\nin years?",Result\n"{""ImportId"":""a""}","{""ImportId"":""b""}",c\n',
        "Respondent ID,age,outcome\n,Open-Ended Response,Response\n",
    ],
)
def test_a_surveys_extra_header_rows_are_no_cases(head):
    with pytest.warns(bd.Notice, match="survey's header.*--data-row"):
        frame = read(head + "a,30,ill\nb,40,well\n")
    assert (frame.age.tolist(), frame.outcome.tolist()) == ([30, 40], ["ill", "well"])


def test_other_header_rows_have_an_option():
    text = "age,outcome\nyears,diagnosis\n30,ill\n40,well\n50,ill\n"
    with pytest.raises(ValueError, match="Row 2, column 'age'.*--data-row"):
        read(text)
    assert read(text, data_row=3).age.tolist() == [30, 40, 50]
    with pytest.raises(ValueError, match="below the header"):
        read(text, header_row=2, data_row=2)


def test_each_programs_gap():
    assert read("v,y\n1,ill\n#NULL!,#NULL!\n.a,well\n.,ill\n").isna().sum().tolist() == [3, 1]
    with pytest.warns(bd.Notice, match="Row 3, column 'y': '.' is read as not measured"):
        assert read("v,y\n1,ill\n2,.\n").y.isna().tolist() == [False, True]
    with pytest.warns(bd.Notice, match="Row 3, column 'v': '#DIV/0!'"):
        assert bd.read_table(saved(workbook(["v", "w"], [1, 1], ["#DIV/0!", 2]))).v.isna().tolist() == [False, True]


@pytest.mark.parametrize("gap", [".a", "#NV", "#WERT!", "#N/D"])
def test_statas_and_excels_other_gaps_are_no_labels(gap):
    with pytest.warns(bd.Notice, match=f"Row 3, column 'y': '{gap}' is read as not measured"):
        assert column("y", ["ill", gap, "well"])[1].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("endings", [[".c", ".h"], [".c", ".py", "other"]])
def test_endings_of_file_names_are_labels(endings):
    assert column("y", endings)[1].tolist() == endings


def test_excels_accounting_format():
    assert column("v", [" $-   ", " $1,200.50 ", " $(10.50)"])[1].tolist() == [0, 1200.5, -10.5]
    assert column("v", [" -   € ", "1.200,50 €", "(10,50) €"])[1].tolist() == [0, 1200.5, -10.5]


def test_r_quotes_a_label_and_not_a_gap():
    assert read('"v","y"\n1,"AD"\n2,NA\n3,"CN"\n').y.isna().tolist() == [False, True, False]
    for text, gaps in (('"v","y"\n1,"NA"\n2,NA\n3,"EU"\n', [1]), ('"v","y"\n1,NA\n2,EU\n', [])):
        with pytest.warns(bd.Notice, match="'NA' is read as a category"):
            assert np.flatnonzero(read(text).y.isna()).tolist() == gaps


@pytest.mark.parametrize("form", ["%d%b%Y", "%d%b%y:%H:%M:%S", "%b-%Y", "%b%Y", "%Y%m%d", "%Ym%m"])
def test_dates_stay_as_written(form):
    days = pd.date_range("2021-01-04", periods=ROWS, freq="9D").strftime(form)
    kind, cells = column("seen", days)
    assert (kind, cells.tolist()) == ("date", days.tolist())


@pytest.mark.parametrize(
    ("name", "choices", "doubt"),
    [
        ("seen", range(45_000, 45_700), "dates"),
        ("home", [10115, 20095, 80331], "postal"),
        ("NO", range(5, 90), "an identifier"),
        ("reynolds_number", range(2000, 90_000), "an identifier"),
        ("start", [f"{hour:02d}" for hour in range(24)], "codes"),
        ("card", ["4.12346E+15", "5.4E+15"], "identifiers that a spreadsheet shortened"),
    ],
)
def test_numbers_that_may_be_something_else_get_a_word(name, choices, doubt, rng):
    cells = rng.choice(choices, ROWS)
    with pytest.warns(bd.Notice, match=f"read as numbers, but may be {doubt}.*--numeric"):
        assert column(name, cells)[0] == "number"
    np.testing.assert_array_equal(column(name, cells, numeric=name)[1], cells.astype(float))


@pytest.mark.parametrize(
    ("name", "choices", "kind"),
    [
        ("postal_code", [10115, 20095, 80331], "category"),
        ("zip_code", range(10_000, 99_999), "identifier"),
        ("order_number", range(1000, 1100), "identifier"),
        ("hour", [f"{hour:02d}" for hour in range(24)], "number"),
        ("income", range(10_000, 99_999), "number"),
        ("job", [f"{rank} grade {trade}" for rank in "abcdefghi" for trade in "jklmnopqrs"], "category"),
        ("ref", [f"P{number}" for number in range(100)], "identifier"),
        ("stars", ["1", "1,5", "2", "4", "4,5", "5"], "number"),
        ("band", ["<18", "18-65", ">65"], "category"),
        ("month", ["Jan", "May", "Dec"], "category"),
    ],
)
def test_kinds_that_need_no_word(name, choices, kind, rng):
    assert column(name, rng.choice(choices, ROWS))[0] == kind


def test_a_surveys_lists_of_choices_are_not_decimals_in_silence():
    with pytest.warns(bd.Notice, match="may be lists of choices.*--categorical"):
        column("Q5", ["1", "1,3", "3", "2,3"])


def test_a_long_column_is_of_the_kind_that_all_its_rows_show(rng):
    rows = 12_000
    assert column("ref", [f"P{number}" for number in range(rows)])[0] == "identifier"
    assert column("ref", [f"P{number}" for number in rng.integers(0, 1000, rows)])[0] == "category"
    assert column("row", range(rows))[0] == "identifier"
    with pytest.raises(ValueError, match=f"Row {rows + 2}, column 'v': 'inf'"):
        column("v", [*rng.random(rows), "inf"])


def test_mostly_numbers_are_never_a_category_in_silence():
    numbers = [f"{6 + place / 10:.1f}" for place in range(46)]
    with pytest.raises(ValueError, match="Row 48, column 'marker': '<5.6' is not a number"):
        column("marker", numbers + ["<5.6"] * 74)
    with pytest.warns(bd.Notice, match="Row 48, column 'marker': 'neg' is a word among 46"):
        column("marker", numbers + ["neg"] * 74)


@pytest.mark.parametrize("slip", ["well.", "ｗｅｌｌ"])
def test_a_label_that_nearly_spells_another_gets_a_word(slip):
    with pytest.warns(bd.Notice, match=f"Row 4, column 'y': '{slip}' is a category of its own"):
        column("y", ["ill", "well", slip, "well"])


def test_a_missing_number_is_missing_however_written():
    assert read("k,v\na,-99.000\nb,1.5\nc,-9.9e1\n", missing="-99").v.isna().tolist() == [True, False, True]
    assert read("k;v\na;-99,000\nb;1,5\n", missing="-99").v.isna().tolist() == [True, False]
    assert read("k,v\na,-99.000\nb,1\n", missing="-99", categorical="v").v.isna().tolist() == [True, False]


@given(st.lists(st.from_regex(r"-?\$?[0-9]{1,4}([.,][0-9]{3}){0,2}([.,][0-9]{1,3})?( €)?", fullmatch=True), min_size=1))
def test_a_cast_column_equals_its_cells_read_one_by_one(cells):
    for some in (cells, cells[:1]):
        if cast := Column(pd.Series(some, dtype=str), ReadOptions()).cast:
            assert cast[0].tolist() == [read_number(cell).readings[cast[1]] for cell in some]


def test_a_typed_number_beside_text_keeps_its_point():
    assert bd.read_table(saved(workbook(["k", "v"], ["a", 1.234], ["b", "2,5"]))).v.tolist() == [1.234, 2.5]


def test_a_workbook_is_read_as_it_looks():
    book = workbook(["Study"], ["site", "id", "tag"], ["A", 7, "x_x000D_"], [None, 12, "x"], ["B", 5, "x"])
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A3:A4")
    book.active["B3"].number_format = "0000"
    expected = {"site": ["A", "A", "B"], "id": ["0007", 12, 5], "tag": ["x"] * 3}
    hidden = book.create_sheet("lists", 0)
    hidden.append(["a", "b"])
    hidden.sheet_state = "hidden"
    assert bd.read_table(saved(book)).to_dict("list") == expected
    book.create_sheet("Read me", 0).append(["Variable", "Meaning"])
    with pytest.warns(bd.Notice, match="'Sheet' was read"):
        assert bd.read_table(saved(book)).to_dict("list") == expected


def test_a_sheets_lost_cells_are_restored_from_that_sheet_beside_a_stray():
    book = workbook(["notes"], ["=1+1"], ["#REF!"])
    book.active.title, page = "Read me", book.create_sheet("cases")
    for row in (["site", "v"], ["A", 1.5], [None, "#DIV/0!"], ["B", 2.5]):
        page.append(row)
    page.merge_cells("A2:A3")
    page["XFD1048576"] = "#N/A"
    with recorded_notices() as notices:
        table = bd.read_table(saved(book))
    assert table.fillna({"v": 0}).to_dict("list") == {"site": ["A", "A", "B"], "v": [1.5, 0, 2.5]}
    assert "Row 3, column 'v': '#DIV/0!'" in notices[-1]


def test_a_long_integer_in_a_workbook_keeps_its_digits():
    source = zipfile.ZipFile(saved(workbook(["k", "id"], ["a", 777])))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:  # openpyxl itself would round it
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b">777<", b">%d<" % (10**17 + 1)))
    assert bd.read_table(io.BytesIO(file.getvalue())).id.tolist() == [10**17 + 1]


def test_an_opendocument_sheet():
    space = "urn:oasis:names:tc:opendocument:xmlns"
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{cell(k)}{cell(v)}</table:table-row>" for k, v in (("k", "v"), ("a", "1.5")))
    names = " ".join(f'xmlns:{name}="{space}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {names}><table:table table:name="s">{rows}</table:table>'
            "</office:document-content>",
        )
    assert bd.read_table(io.BytesIO(file.getvalue())).to_dict("list") == {"k": ["a"], "v": [1.5]}


@pytest.mark.parametrize("remarks", [("Remarks", "checked", "agreed"), ("Why", "as the board agreed", "")])
def test_a_loss_files_remarks_are_no_state(remarks):
    with pytest.warns(bd.Notice, match=f"{remarks[0]!r} holds remarks"):
        assert bd.read_loss(io.StringIO("action,a,b,{}\nx,0,1,{}\ny,2,0,{}\n".format(*remarks))).states == ("a", "b")


def test_a_column_of_costs_is_not_taken_for_remarks():
    assert bd.read_loss(io.StringIO("state,comment,b\nx,0,net order value\ny,2,fee\n")).actions == ("comment", "b")


def test_rows_are_counted_past_a_cell_of_many_lines(tmp_path):
    frame = pd.DataFrame({"note": ["line, more\n" * 61, "x", "y"], "k": "a", "v": ["1", "2", "oops"]})
    bd.write_table(frame, path := tmp_path / "t.csv")
    with pytest.raises(ValueError, match="Row 65, column 'v'"):
        bd.read_table(path)
    with pytest.raises(ValueError, match="Row 2 opens a quotation"):
        read('k,v\n"a,1\n' + "b,2\n" * 3 + '"c,3\n')


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@given(st.lists(st.floats() | st.floats(-1e11, 1e11) | st.integers(-9, 9), min_size=1))
def test_csv_is_what_pandas_writes(tmp_path_factory, line_end, values):
    frame = pd.DataFrame({"x": values, "text": 'a "b", c\nd', "n": pd.array([None, *range(1, len(values))], "Int64")})
    frame = frame.assign(day=pd.Timestamp("2024-01-05"), yes=True, small=frame.x.clip(-1e30, 1e30).astype("float32"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "linesep", line_end)
        bd.write_table(frame, path := tmp_path_factory.mktemp("t") / "t.csv")
    assert path.read_bytes().decode() == frame.to_csv(index=False, lineterminator=line_end)


def test_csv_for_another_locale(tmp_path):
    frame = pd.DataFrame({"k": ["a.b;", "Łódź"], "v": [6.03, -1.0]})
    bd.write_table(frame, path := tmp_path / "t.csv", delimiter=";", decimal=",", encoding="utf-8-sig")
    assert path.read_text("utf-8").split() == ["\ufeffk;v", '"a.b;";6,03', "Łódź;-1,0"]
    with pytest.raises(ValueError, match="cp1252 cannot hold 'Ł'"):
        bd.write_table(frame, path, encoding="cp1252")


def test_a_workbook_loses_nothing_in_silence(tmp_path):
    bd.write_table(pd.DataFrame({"k": ["a_x000D_b", "c"], "v": [np.inf, 1]}), path := tmp_path / "t.xlsx")
    assert bd.read_table(path, categorical="v").to_dict("list") == {"k": ["a_x000D_b", "c"], "v": ["inf", "1"]}
    for kind in ("category", pd.ArrowDtype(pa.string())):
        with pytest.raises(ValueError, match="32,767 characters"):
            bd.write_table(pd.DataFrame({"k": ["x" * 40_000]}, dtype=kind), path)


def test_an_error_names_the_users_file(tmp_path):
    with pytest.raises(PermissionError) as caught, replacing(tmp_path / "mine.csv") as draft:
        raise PermissionError(13, f"Failed to open {draft}")
    assert "mine.csv" in str(caught.value)
    assert draft.name not in str(caught.value)


def test_a_folder_of_parquet_keeps_every_column(tmp_path):
    for site, table in (("01", {"v": [1, 2]}), ("02", {"v": [3], "late": ["x"]})):
        (tmp_path / f"site={site}").mkdir()
        pq.write_table(pa.table(table), tmp_path / f"site={site}" / "part.parquet")
    frame = pd.concat(part().cells.frame for part in PartedFile.open(str(tmp_path), ReadOptions(), ()).parts)
    assert frame.fillna({"late": ""}).to_dict("list") == {
        "v": [1, 2, 3],
        "late": ["", "", "x"],
        "site": ["01", "01", "02"],
    }
