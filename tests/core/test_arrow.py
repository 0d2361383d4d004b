"""Arrow's dictionary columns are categories."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayes_decide as bd

Y = np.array(["a", "b", "b"] * 20)
FORMS = {
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "table": lambda table: table,
    "mapping": lambda table: {name: table[name] for name in table.column_names},
}


def classifier():
    return bd.BayesClassifier("naive_bayes", gaps="informative")  # every gap below is in state "a"


def in_chunks(values):
    """With another dictionary in each chunk."""
    return pa.chunked_array([pa.array(part).dictionary_encode() for part in (values[:7], values[7:])])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("values", [["u", "v", "w", None, "u", "v"], [10, 20, 30, None, 10, 20]], ids=["text", "codes"])
def test_a_dictionary_column_is_a_category(form, values):
    values = values * 9 + values[:1] * 6
    x = FORMS[form](pa.table({"site": in_chunks(values)}))
    plain = pd.DataFrame({"site": pd.Categorical(pd.Series(values, dtype=object))})
    expected = classifier().fit(plain, Y).predict_proba(plain)
    clf = classifier().fit(x, in_chunks(Y.tolist()))
    np.testing.assert_allclose(clf.predict_proba(x), expected)
    np.testing.assert_allclose(clf.predict_proba(plain), expected)
    np.testing.assert_allclose(classifier().partial_fit(x, Y).predict_proba(x), expected)
    if form == "pandas":
        lazy = classifier().fit(dd.from_pandas(x, 2), dd.from_pandas(pd.Series(Y), 2))
        np.testing.assert_allclose(lazy.predict_proba(x), expected)
        assert isinstance(x["site"].dtype, pd.ArrowDtype)


@pytest.mark.parametrize("nulls", ["mask", "encode"])
def test_a_null_among_dictionary_labels_stays_a_gap(nulls):
    truth = pa.chunked_array([pa.array(["a", "b", None, "b"]).dictionary_encode(nulls)])
    with pytest.raises(ValueError, match="truth is missing in 1 row.*position 2"):
        bd.Trials.from_proba([0.1, 0.6, 0.4, 0.9], truth, positive="b")
