"""The file of decide --prices."""

from bayes_decide.cli.inputs import check_filled
from bayes_decide.core.labels import listed
from bayes_decide.core.types import Label, Labels
from bayes_decide.tables.io.conventions import Names, ReadOptions
from bayes_decide.tables.io.reading import Sheet


def read_prices(path: str, features: Labels, decimal: str | None) -> dict[Label, float]:
    """A row for each measurement. Columns that are bought together are joined by +."""
    sheet, names, prices = Sheet.read(path, ReadOptions(), ("measure", "price")), Names(features), dict[Label, float]()
    if sheet.names.find("measure") is None or sheet.names.find("price") is None or sheet.cells.frame.empty:
        raise ValueError(
            f"A file of prices needs the columns 'measure' and 'price', and a row such as ecg+pulse,2. {path} has "
            f"{listed(sheet.columns)}."
        )
    if sheet["price"].is_ambiguous and decimal is not None:
        sheet = Sheet(sheet.cells, ReadOptions(decimal=decimal))
    check_filled(amounts := sheet.numbers("price"), "the plan")
    for text, price in zip(map(str, sheet["measure"].cells), amounts.tolist(), strict=True):
        parts = [text] if names.find(text) is not None else text.split("+")
        if (key := tuple(names.require(part.strip(), "column") for part in parts)) in prices:
            raise ValueError(f"{path} has two prices for {text!r}. Keep one.")
        prices[key] = price
    return prices
