import os
import re
import sys

# Two test workers share the cores, so each keeps to one thread. Tests of threading raise the limit themselves.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import bayes_decide as bd

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _examples_start_alike(request, doctest_namespace):
    """A docstring's example may use `bd`, `np` and `pd`, and writes its files into an empty folder."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(bd=bd, np=np, pd=pd)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture(autouse=True)
def _figures_are_closed():
    """Matplotlib warns of too many open figures, in whichever test happens to open the last."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark the quick tests. Files that compile models go first, so that no worker is left alone with one at the end."""
    listed = re.findall(r"^\w.*", (config.rootpath / "tests/quick.txt").read_text(), re.MULTILINE)
    is_quick = re.compile(rf"({'|'.join(map(re.escape, listed))})\b").match
    for item in items:
        if is_quick(item.nodeid):
            item.add_marker("quick")
        if isinstance(item, pytest.DoctestItem) and re.search(r"import pymc|StudentT\(", item.dtest.docstring):
            item.add_marker("nuts")
    compiling = {item.path for item in items if item.get_closest_marker("nuts")}
    items.sort(key=lambda item: item.path not in compiling)


@pytest.fixture
def closed_form_for_few_groups(monkeypatch):
    """Few groups are otherwise refitted, which would leave a comparison with refits nothing to check."""
    monkeypatch.setattr("bayes_decide.models.queries.leave_out._FEW_GROUPS", 0)
