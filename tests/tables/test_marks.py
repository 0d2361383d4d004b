"""Numbers and dates with marks on them are read rightly, or named."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayes_decide as bd

WHOLE = np.random.default_rng(0).integers(1, 900, 60)


def read(cells, name="v", sep=",", **options):
    table = bd.read_table(io.StringIO(pd.DataFrame({"k": "x", name: cells}).to_csv(index=False, sep=sep)), **options)
    return table.attrs["kinds"][name], table[name].tolist()


@pytest.mark.parametrize(
    ("form", "factor"),
    [
        *((form, 1) for form in ("{} kg", "{}kg", "{},0 mg/dL", "{} °C", "{} m²", "{} Ft", "Rs. {}", "฿{}", "'{}")),
        *((form, 1) for form in ('="{}"', "\u200e{}", "CHF {}.-", "{},– €")),
        *((form, -1) for form in ("−{}", "‑{}", "{}-")),
        *((form, 1000) for form in ("{}\xa0000", "{}\u202f000", "{}’000")),
        *((form, 3600) for form in ("{}:00:00", "PT{}H", "{}h 0m")),
        ("{} days 00:00:00", 86_400),
    ],
)
def test_a_mark_that_has_one_meaning_is_read(form, factor):
    assert read([form.format(number) for number in WHOLE]) == ("number", (factor * WHOLE).tolist())


def test_a_unit_may_be_plural_and_a_currency_have_two_spellings():
    assert read(["1 year", "2 years", "0", ""])[1][:3] == [1, 2, 0]
    assert read(["5 €", "EUR 7"]) == ("number", [5, 7])


@pytest.mark.parametrize(
    "form", ["{}*", "{}†", "{}²", "{} (a)", "{}[1]", "~{}", "<{}", "{}k", "${}M", "{} 1/2", "{}'5"]
)
def test_any_other_mark_is_named(form):
    with pytest.warns(bd.Notice, match="Row 2, column 'v'.*a number with a mark"):
        assert read([form.format(number) for number in WHOLE])[0] != "number"
    with pytest.raises(ValueError, match="Row 62, column 'v'.*not a number"):
        read([*WHOLE, form.format(12)])


def test_mixed_units_are_named():
    with pytest.warns(bd.Notice, match="a number with a mark.*one unit"):
        read([f"{number} {'kg' if number % 2 else 'lb'}" for number in WHOLE])


@pytest.mark.parametrize(
    "labels",
    [
        ["5 hours", "6 hours", "7 hours", "4 or less hours"],
        ["3G", "4G", "5G"],
        ["4th", "5th", "6th"],
        ["1 Poor", "2 Fair", "3 Good", "4 Great", "5 Best"],
    ],
)
def test_labels_that_start_with_a_digit_stay_labels(labels):
    assert read(labels * 9) == ("category", labels * 9)


def test_a_guard_keeps_a_code_from_being_a_number():
    assert read(["'007", "'012", "'100"] * 9)[0] == "category"
    assert read(['="007"', '="012"', '="100"'] * 9) == ("category", ["007", "012", "100"] * 9)


def test_marked_numbers_in_a_frame_are_named():
    x = pd.DataFrame({"dose": [f"{number % 12} mg" for number in WHOLE], "age": WHOLE / 7})
    with pytest.warns(bd.Notice, match="'dose' is read as categories, but looks like numbers"):
        bd.BayesClassifier("lda").fit(x, WHOLE % 5 > 2, groups=False)


@pytest.mark.parametrize(
    "form",
    [
        *("%A, %B %d, %Y", "%b %dth, %Y", "%Y年%m月%d日", "%d. %m. %Y", "%Y/%m", "%m/%Y", "%m.%Y", "%Y%m", "%Y-Q1"),
        *("%G-W%V", "%Y%m%dT%H%M%S", "%a %b %d %H:%M:%S %Y", "%d-%b", "'%Y-%m-%d", "%d de enero de %Y", "%H:%M:%S"),
    ],
)
def test_dates_in_other_forms_are_dates(form):
    days = pd.date_range("2021-01-04", periods=9, freq="250h").strftime(form).tolist() * 9
    assert read(days) == ("date", days)


@pytest.mark.parametrize("sep", ["\t", ",", "|"])
def test_points_that_may_part_thousands_are_not_decimals_in_silence(sep):
    cells = ["-3.000", "950", "12.500"]
    with pytest.raises(ValueError, match=r"Row 2, column 'v': '-3.000'.*--decimal"):
        read(cells, sep=sep)
    assert read(cells, sep=sep, decimal=",")[1] == [-3000, 950, 12_500]
    assert read([*cells, "1.000.000"], sep=sep)[1] == [-3000, 950, 12_500, 1e6]
    assert read([*cells, "0.125"], sep=sep)[1] == [-3, 950, 12.5, 0.125]


def test_three_decimals_throughout_are_doubted_unless_commas_part_the_cells():
    assert read(["3.125", "12.500"])[1] == [3.125, 12.5]
    with pytest.warns(bd.Notice, match="point in column 'v' is read as a decimal mark"):
        read(["3.125", "12.500"], sep="\t")


def test_codes_with_a_point_stay_apart():
    codes = ["250.1", "250.10", "038.11", "250.0", "250.00"] * 3
    assert read(codes) == ("category", codes)
    assert read(["250.1", "250.10"], "icd9") == ("category", ["250.1", "250.10"])
    with pytest.warns(bd.Notice, match="may be codes"):
        assert read(["250.1", "250.10"]) == ("number", [250.1, 250.1])
    assert read(["012.50", "250.10"]) == ("number", [12.5, 250.1])


def test_a_duration_is_its_seconds_in_any_file(tmp_path):
    stays = pd.to_timedelta([36, 2, -2, 0], "h")
    frame = pd.DataFrame({"k": "x", "stay": stays})
    for ending in ("csv", "xlsx", "parquet"):
        bd.write_table(frame, path := tmp_path / f"t.{ending}")
        assert bd.read_table(path).stay.tolist() == [129_600, 7200, -7200, 0]
    book = openpyxl.Workbook()
    for row in (["k", "at"], ["x", datetime.time(9, 30)], ["x", datetime.time(17)]):
        book.active.append(row)
    book.save(path := tmp_path / "clock.xlsx")
    assert bd.read_table(path).attrs["kinds"]["at"] == "date"
    (path := tmp_path / "calls.csv").write_text("k,call_duration\nx,00:26:01\nx,00:04:37\n")
    assert bd.read_table(path).call_duration.tolist() == [1561, 277]
