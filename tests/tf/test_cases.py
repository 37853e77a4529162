"""Each script in tests/cases states its right counts in comments."""

import json
import re
from pathlib import Path

import pytest

from tests.fresh_python import run_python

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.py"))
RUNNER = """
    import json, runpy, sys
    import graphlens

    with graphlens.watch() as recording:
        runpy.run_path(sys.argv[1], run_name="__main__")
    sites = [site for site in recording.sites if site.file == sys.argv[1]]
    for site in sites:
        assert sum(trace.error is not None for trace in site.history) == site.failed
    assert "Call sites" in repr(graphlens.show(recording))
    print(json.dumps([[s.line, s.function, s.traces, s.failed] for s in sites]))
"""


def expectations(script):
    for number, line in enumerate(script.read_text().splitlines(), 1):
        for claim in filter(None, line.partition("# expect: ")[2].split(" ; ")):
            counts = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", claim)}
            yield [number, claim.split()[0], counts["traces"], counts.get("failed", 0)]


@pytest.mark.parametrize("script", CASES, ids=lambda script: script.stem)
def test_traces_and_failures_are_counted_at_their_line(script):
    expected = list(expectations(script))
    found = json.loads(run_python(RUNNER, script).splitlines()[-1])
    assert expected
    assert [site for site in expected if site not in found] == [], found
