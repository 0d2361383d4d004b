"""A file's column of dates."""

import io

import pandas as pd
import pytest

from bayes_decide.cli.times import read_times
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.reading import Sheet


def times(cells):
    return read_times(Sheet.read(io.StringIO("\n".join(["when", *cells])), ReadOptions(header_row=1)), "when")


@pytest.mark.parametrize("form", ["%d %b %Y", "%d %B %Y"])
def test_dates_that_start_in_may_have_short_or_long_months(form):
    days = pd.date_range("2021-05-01", periods=200)
    assert times(days.strftime(form)).tolist() == days.tolist()


def test_the_row_that_differs_from_most_is_named():
    cells = pd.date_range("2021-01-01", periods=300, freq="2h").strftime("%m/%d/%Y").tolist()
    cells[5] = "13/01/2021"
    with pytest.raises(ValueError, match="Row 7, column 'when'"):
        times(cells)
