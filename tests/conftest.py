import gc
import os
import sys

import pytest

from tests.support.launch import has_real_gpu
from tests.support.modes import IS_LONG
from tests.support.overhead import cut_overhead
from tests.support.ranks import close_pools

# Without bytecode, each of some hundred processes would compile the whole package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("PINTCOMM_INTERPRET", "1")
# Its idle threads spin, on the cores of the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Collecting the tests makes a million objects that all stay.
gc.set_threshold(20_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "compiled: runs Numba's kernels, not their interpreter")
    config.addinivalue_line("markers", "long: runs only in the long mode, or on a real GPU")
    config.addinivalue_line("markers", "last: needs a real GPU that other tests leave in peace")
    # xdist would leave the files with fewest tests to the end, and they are among the longest.
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        return IS_LONG or "long" not in marks or ("gpu" in marks and has_real_gpu())

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    if has_real_gpu():
        # A long file that starts late would run on alone. The sort keeps each file's order.
        long, last = (
            {item.path for item in items if item.get_closest_marker(name)}
            for name in ("long", "last")
        )
        items.sort(key=lambda item: (item.path in last, item.path not in long))


@pytest.fixture(autouse=True)
def _kernels_are_compiled_where_marked(request, monkeypatch):
    if request.node.get_closest_marker("compiled"):
        monkeypatch.setenv("PINTCOMM_INTERPRET", "0")


@pytest.fixture
def no_picture(monkeypatch):
    """A run to a file in this process leaves no picture."""
    monkeypatch.setattr("pintcomm.simulation.job.Job._draw", lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _around_all_tests():
    cut_overhead()
    yield
    close_pools()
