import os

# Two test workers share the cores, so each keeps to one thread. Tests of threading raise the limit themselves.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_collection_modifyitems(items):
    """Files that compile models go first, so that no worker is left alone with a long one at the end."""
    compiling = {item.path for item in items if item.get_closest_marker("nuts")}
    items.sort(key=lambda item: item.path not in compiling)
