from benchmarks.notebook import MOST_BYTES, footprint


def test_ten_explorers_send_the_viewer_once_and_add_little_to_the_notebook(lab, page):
    bundles, plain, with_state = footprint(lab, page)
    assert bundles == 1
    assert 0 < plain < with_state < MOST_BYTES
