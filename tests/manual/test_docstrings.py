"""`help()` helps: every public name passes numpydoc's validation. The examples run as doctests."""

import re
import runpy
from pathlib import Path

import pytest
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

GENERATE = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate.py"))
PUBLIC = {name: documented for name, documented, _ in GENERATE["entries"]()}
# Our summaries start on the first line, and a longer description and "See Also" are optional.
OPTIONAL = {"GL01", "ES01", "SA01"}


def problems(name, documented):
    optional = set(OPTIONAL)
    if "." in name:  # a method needs no example of its own
        optional.add("EX01")
    if name in GENERATE["NOT_CONSTRUCTED"] - {"NotSupportedError"} or documented in GENERATE["RETURNED"]:
        optional.add("PR01")  # users are handed these, and never call them
    if name in GENERATE["properties"]():
        optional.add("RT01")
    errors = validate(get_doc_object(documented))["errors"]
    return [f"{code}: {message}" for code, message in errors if code not in optional]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_complete(name):
    assert problems(name, PUBLIC[name]) == []


@pytest.mark.parametrize("name", GENERATE["ATTRIBUTES"])
def test_the_fields_for_users_are_listed_under_attributes(name):
    assert set(GENERATE["ATTRIBUTES"][name]) - GENERATE["described_attributes"](PUBLIC[name]) == set()


def test_the_reference_has_no_code_that_the_manual_would_run_and_each_link_has_a_heading():
    text = GENERATE["reference"]()
    anchors = []
    for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE):
        anchor = heading.lower().replace(".", "")
        anchors.append(f"{anchor}-1" if anchor in anchors else anchor)
    assert set(re.findall(r"\]\(#(.*?)\)", text)) <= set(anchors)
    assert "```pycon" in text
    assert "```python" not in text
    assert re.findall(r"^### (\w*Rule)\.save$", text, re.MULTILINE) == ["Rule"]


def test_an_unmentioned_parameter_and_a_missing_example_are_caught():
    def halve(number):
        """Divide by two."""
        return number / 2

    assert [problem[:4] for problem in problems("halve", halve)] == ["PR01", "RT01", "EX01"]
