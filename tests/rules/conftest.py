import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Hide older objects from the collector, which the check for stale values runs.

    With TensorFlow and all earlier tests in memory, a full collection takes seconds.
    """
    gc.freeze()
    yield
    gc.unfreeze()
