"""Folders of Parquet, and what workbooks hold that calamine alone would lose."""

import datetime
import io
import zipfile

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

import bayes_decide as bd
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.parts import PartedFile


def streamed(path):
    return pd.concat(part().cells.frame for part in PartedFile.open(str(path), ReadOptions(), ()).parts)


@pytest.mark.parametrize("name", ["key", None])
def test_a_folder_has_dasks_order_and_index(tmp_path, name):
    frame = pd.DataFrame({"v": np.arange(36) / 2}, pd.Index(np.arange(36) * 3, name=name))
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    (tmp_path / "README.md").write_text("What these are")
    expected = dd.read_parquet(tmp_path).compute()
    assert streamed(tmp_path).to_dict("list") == expected.reset_index().to_dict("list")
    table = bd.read_table(tmp_path)
    assert table.v.tolist() == expected.v.tolist()
    assert "index" not in table


def test_a_folders_other_files_are_named_and_its_damaged_ones_refused(tmp_path):
    pq.write_table(pa.table({"v": [1.5]}), tmp_path / "000000_0")
    (tmp_path / "more.csv").write_text("v\n2\n")
    with pytest.warns(bd.Notice, match="'more.csv'.*is not read"):
        assert streamed(tmp_path).v.tolist() == [1.5]
    (tmp_path / "more.csv").rename(tmp_path / "more.parquet")
    with pytest.raises(ValueError, match=r"more\.parquet"):
        streamed(tmp_path)


@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_is_refused(tmp_path, log, kind):
    pq.write_table(pa.table({"v": [1.5]}), tmp_path / "part.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(ValueError, match=f"{kind}.*removed"):
        streamed(tmp_path)


@pytest.mark.parametrize("read", [bd.read_table, streamed])
def test_parquet_with_one_name_twice_is_refused(tmp_path, read):
    pq.write_table(pa.table([[1], [2]], names=["v", "v"]), path := tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'v' more than once"):
        read(path)


def test_parts_may_have_more_categories_together_than_their_codes_can_count(tmp_path):
    parts = [pd.DataFrame({"shop": pd.Categorical([f"{town}{n}" for n in range(100)] * 5)}) for town in "ab"]
    tables = [pa.Table.from_pandas(part) for part in parts]
    (folder := tmp_path / "folder").mkdir()
    with pq.ParquetWriter(file := tmp_path / "t.parquet", tables[0].schema) as writer:
        for place, table in enumerate(tables):
            writer.write_table(table)
            pq.write_table(table, folder / f"{place}.parquet")
    for path in (file, folder):
        assert bd.read_table(path).shop.tolist() == streamed(path).shop.tolist() == pd.concat(parts).shop.tolist()


def test_a_dask_frame_is_decided_after_it_was_cut_by_size(rng):
    frame = pd.DataFrame(rng.normal(size=(4000, 6)), columns=list("abcdef"))
    clf = bd.BayesClassifier("lda").fit(frame[["a", "b"]], frame.a > frame.c)
    rows = dd.from_pandas(frame, npartitions=8).repartition(partition_size="20kB")[["a", "b"]]
    assert clf.decide(rows).compute().decision.to_dict() == dict(enumerate(clf.predict(frame[["a", "b"]])))


def workbook(rows, epoch=CALENDAR_WINDOWS_1900):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_a_strict_workbook_with_an_error():
    source = zipfile.ZipFile(workbook([["k", "v"], ["a", 1.5], ["b", "#N/A"], ["c", "#DIV/0!"]]))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            xml = source.read(name)
            for part in (b"spreadsheetml", b"officeDocument"):
                xml = xml.replace(b"schemas.openxmlformats.org/%s/2006" % part, b"purl.oclc.org/ooxml/%s" % part)
            archive.writestr(name, xml)
    with pytest.warns(bd.Notice, match="Row 4, column 'v': '#DIV/0!'"):
        np.testing.assert_array_equal(bd.read_table(io.BytesIO(file.getvalue())).v, [1.5, np.nan, np.nan])


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_dates_before_a_workbooks_first_day(epoch):
    days = [datetime.datetime(1850, 3, 4), datetime.datetime(1899, 12, 28, 6), datetime.datetime(1902, 1, 5)]
    table = bd.read_table(workbook([["born", "v"], *([day, -3.5] for day in days)], epoch))
    assert table.to_dict("list") == {"born": days, "v": [-3.5] * 3}


def test_an_opendocument_sheet_is_read_as_it_looks():
    def cell(text, attributes='office:value-type="string"'):
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    number = 'office:value-type="float" office:value="7"'
    error = 'office:value-type="string" office:string-value="" calcext:value-type="error"'
    merged = 'office:value-type="string" table:number-rows-spanned="2"'
    rows = (
        cell("id") + cell("site") + cell("v"),
        cell("007", number) + cell("A", merged) + cell("7", number),
        cell("008") + "<table:covered-table-cell/>" + cell("#DIV/0!", error),
    )
    body = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    body += "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    space = "urn:oasis:names:tc:opendocument:xmlns"
    names = " ".join(f'xmlns:{name}="{space}:{name}:1.0"' for name in ("office", "table", "text", "calcext"))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="s">{body}</table:table>'
        archive.writestr("content.xml", f"<office:document-content {names}>{table}</office:document-content>")
    with pytest.warns(bd.Notice, match="Row 5, column 'v': '#DIV/0!'"):
        table = bd.read_table(io.BytesIO(file.getvalue()))
    assert table.fillna({"v": 0}).to_dict("list") == {"id": ["007", "008"], "site": ["A", "A"], "v": [7, 0]}
