import json
from pathlib import Path

import pytest
import tensorflow as tf

import graphlens
from tests.fresh_python import run_python

SAMPLE = Path(__file__).parents[1] / "reports/format-1.json"


def test_a_report_of_format_1_opens_whole(tmp_path):
    recording = graphlens.load(SAMPLE)
    site = next(each for each in recording.sites if each.function == "embed")
    assert (site.file, site.traces, site.causes) == ("train.py", 6, {"first": 1, "shape": 5})
    assert site.history[1].differences == ("tokens: shape (4, 5) -> (4, 9)",)
    found = {finding.kind: finding for finding in recording.findings}
    assert set(found) == {"retracing", "unrolled_loop", "failed_trace"}
    assert found["unrolled_loop"].repeats == 200
    again = json.loads(recording.save(tmp_path / "again.json").read_text())
    assert again == json.loads(SAMPLE.read_text())


def test_a_saved_recording_loads_as_it_was_and_holds_no_tensor_data(tmp_path):
    double = tf.function(lambda x, name: 2 * x)
    with graphlens.watch() as recording:
        for size in range(6):
            double(tf.fill([size], 12345 + 1), "naïve")
    path = recording.save(tmp_path / "résumé {task}.json")
    assert path.name == "résumé local.json" and "12346" not in path.read_text()
    loaded = graphlens.load(path)
    assert (loaded.sites, loaded.findings) == (recording.sites, recording.findings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_bom_crlf_or_reformatting_changes_nothing(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=4, sort_keys=True, ensure_ascii=False)
    (tmp_path / "r.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    found, original = graphlens.load(tmp_path / "r.json"), graphlens.load(SAMPLE)
    assert (found.sites, found.findings) == (original.sites, original.findings)


def test_only_the_documented_minimum_is_required(tmp_path):
    site = {"file": "a.py", "line": 1, "function": "f", "traces": 2, "failed": 0, "seconds": 1}
    finding = {"kind": "retracing", "file": "a.py", "line": 1, "message": "Why.", "fix": "How."}
    content = {"format": 1.0, "sites": [{**site, "causes": {"first": 2}}], "findings": [finding]}
    (tmp_path / "r.json").write_text(json.dumps(content))
    explorer = graphlens.show(tmp_path / "r.json")
    assert "2 traces" in repr(explorer) and "How." in repr(explorer)
    assert explorer._catalog["sites"][0]["findings"][0]["fix"] == [("prose", "How.")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'{"format": 1, "sites": [{"file', "cut short"),
        (b"\x08\x01\x12\xff", "is not a graph.*or a graphlens report"),
        (b"[1, 2]", "is not a graph.*or a graphlens report"),
        (b"{" + b'"a":{' * 9999, "cut short"),
        (b'{"cells": []}', "JSON, but not a graphlens report"),
        (b'{"format": 2}', "format 2.*Upgrade"),
        (b'{"format": 1}', "`sites` is missing"),
        (b'{"format": 1, "sites": [7], "findings": []}', "not an object"),
        (b'{"format": 1, "sites": [], "findings": [], "seconds": NaN}', "`seconds` holds NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cut_foreign_or_newer_report_is_refused(tmp_path, content, message):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        graphlens.load(tmp_path / "r.json")


@pytest.mark.subprocess
def test_a_failed_write_leaves_the_old_report(tmp_path):
    (tmp_path / "r.json").write_text("old")
    code = """
        import resource, signal, sys, graphlens
        recording = graphlens.load(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            recording.save(sys.argv[2])
        except OSError:
            print("refused")
    """
    assert run_python(code, SAMPLE, tmp_path / "r.json") == "refused\n"
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"r.json": "old"}
