import gc
import os
import signal

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# A job that a shell put in the background inherits Ctrl-C as ignored, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)

collect_ignore = ["cases", "faults"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "browser":
            item.add_marker("browser")


@pytest.fixture(autouse=True)
def graphlens_has_no_fault(recwarn):
    """graphlens turns its own faults into warnings, which must not pass unseen."""
    yield
    assert [str(each.message) for each in recwarn if "graphlens:" in str(each.message)] == []


@pytest.fixture(autouse=True, scope="module")
def earlier_objects_are_frozen():
    """Keeps each garbage collection from scanning TensorFlow and the earlier files' models."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    from tests.importers.samples import Samples

    return Samples(tmp_path_factory.mktemp("samples"))
