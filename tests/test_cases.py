"""Each script in tests/cases states its right counts, causes and findings in comments."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.forked_python import forked_kernel, run_graphlens_forked
from tests.fresh_python import run_graphlens

pytestmark = pytest.mark.subprocess

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
# These set TensorFlow up, so they need a kernel in which it has not run.
NEED_NEW_KERNEL = ["ok_script_sets_its_environment", "ok_eager_device_scopes"]
# Those two run both ways. Each of the others runs once, as a script or in a notebook cell.
SET_UP = [case for name in NEED_NEW_KERNEL for case in CASES if case.stem == name]
OTHERS = [case for case in CASES if case not in SET_UP]
AS_SCRIPTS, IN_CELLS = SET_UP + OTHERS[::2], SET_UP + OTHERS[1::2]


def counts_in(claim):
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", claim)}


def check(script, report):
    if script.stem == "ok_keras_fit_uneven_batch" and version("tensorflow").startswith("2.16."):
        pytest.skip("Here fit and evaluate take no trace for the short batch.")
    sites = {(site["line"], site["function"]): site for site in report["sites"]}
    findings, wanted = report["findings"], set()
    for number, line in enumerate(script.read_text().splitlines(), 1):
        for claim in filter(None, line.partition("# expect: ")[2].split(" ; ")):
            site, causes = sites[number, claim.split()[0]], counts_in(claim)
            assert (site["traces"], site["failed"]) == (
                causes.pop("traces"),
                causes.pop("failed", 0),
            )
            assert site["causes"] == causes
            if site["failed"]:
                wanted.add("failed_trace")
            if site["traces"] >= 5:
                wanted.add("retracing")
                assert [f["line"] for f in findings if f["kind"] == "retracing"] == [number]
        if claim := line.partition("# expect-finding: ")[2]:
            wanted.add(kind := claim.split()[0])
            found = [(f["line"], f.get("repeats")) for f in findings if f["kind"] == kind]
            assert found == [(number, counts_in(claim).get("repeats"))]
    assert sorted(finding["kind"] for finding in findings) == sorted(wanted)
    assert all(finding["message"] and finding["fix"] for finding in findings)
    assert not (script.stem.startswith("ok_") and findings)


@pytest.mark.parametrize("script", AS_SCRIPTS, ids=lambda script: script.stem)
def test_through_graphlens_run(script, tmp_path):
    run = run_graphlens if script == SET_UP[0] else run_graphlens_forked
    done = run("run", script, "--report", "r.json", "--html", "r.html", cwd=tmp_path)
    assert done.returncode == 0 and "graphlens:" not in done.stderr, done.stderr
    check(script, json.loads((tmp_path / "r.json").read_text()))


@pytest.fixture(scope="module")
def notebook_reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    for kernel, scripts in (("python3", IN_CELLS[:1]), (forked_kernel(), IN_CELLS[1:])):
        cells = []
        for script in scripts:
            cells += [
                "%reset -f\nimport graphlens\nblock = "
                "graphlens.watch()\nrecording = block.__enter__()",
                script.read_text(),
                f"recording.save('{script.stem}.json')\nblock.__exit__(None, None, None)",
            ]
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        nbclient.execute(notebook, cwd=folder, kernel_name=kernel, timeout=600)
    return folder


@pytest.mark.parametrize("script", IN_CELLS, ids=lambda script: script.stem)
def test_in_a_notebook_cell(script, notebook_reports):
    report = json.loads((notebook_reports / f"{script.stem}.json").read_text())
    assert all(site["cell"] for site in report["sites"])
    check(script, report)
