"""The table of a format stands between the file and the classes."""

import inspect
from dataclasses import dataclass

import pytest

import bayes_decide as bd
from bayes_decide.core.records import Record
from bayes_decide.storage.format_1 import BY_TAG, RECORDS


@dataclass
class Renamed:
    width: int = 1
    extra: str = "today's default"


RECORD = Record("test.Old", Renamed, "size:width", added={"extra": "what old files meant"}, retired="flag")


def test_names_and_defaults_are_the_tables_and_not_the_classes():
    assert RECORD.read({"size": 3, "flag": True}) == Renamed(3, "what old files meant")
    assert RECORD.write(Renamed(3)) == {"size": 3, "extra": "today's default"}
    assert RECORD.write(Renamed(3, "what old files meant")) == {"size": 3}


@pytest.mark.parametrize("fields", [{}, {"size": 3, "later": 1}], ids=["missing", "unknown"])
def test_a_field_is_never_guessed_or_dropped(fields):
    with pytest.raises(KeyError):
        RECORD.read(fields)


def test_each_tag_and_each_class_has_one_record():
    assert len(RECORDS) == len(BY_TAG) == len({record.kind for record in RECORDS})


def test_no_attribute_of_a_saved_class_is_forgotten():
    rebuilt = {
        "core.Predictive": {"exact"},
        "core.Schema": {"columns"},
        "core.Training": {"design"},
        "core.Trials": {"design"},
        "core.Fit": {"policy_option", "class_prior_option"},
        "stack.Deferred": {"rows"},
        "pymc.InferredPrior": {"function"},
    }
    for record in RECORDS:
        forgotten = set(
            inspect.signature(getattr(bd, record.kind) if isinstance(record.kind, str) else record.kind).parameters
        ) - set(record.attributes.values())
        assert forgotten == rebuilt.get(record.tag, set()), record.tag
