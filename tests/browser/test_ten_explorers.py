from benchmarks.notebook import MOST_BYTES, footprint
from graphlens.view import assets


def test_ten_explorers_send_the_viewer_once_and_add_little_to_the_notebook(lab, page):
    bundles, plain, with_state = footprint(lab, page)
    assert bundles == 1
    assert 0 < plain < MOST_BYTES
    # Saved widget state holds the one copy of the viewer, in base64.
    viewer = len(assets.packed_viewer()) * 4 / 3
    assert plain < with_state < viewer + MOST_BYTES
