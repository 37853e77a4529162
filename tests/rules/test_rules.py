"""Runs the examples that each rule holds, and checks how rules are discovered and ranked."""

import json
import sys

import pytest

from graphlens import rules
from graphlens.location import Source
from graphlens.rules.registry import all_rules, title_of, worst_first
from graphlens.traces.records import FindingRecord
from tests.forked_python import run_graphlens_forked
from tests.fresh_python import run_python
from tests.patching import Run, program

EXAMPLES = [
    pytest.param(
        rule,
        program(text),
        group == "invalid",
        id=f"{rule.kind}-{group}-{number}",
        marks=[pytest.mark.subprocess] if rule.example_command else [],
    )
    for rule in all_rules()
    for group in ("valid", "invalid")
    for number, text in enumerate(getattr(rule, group))
]


def run_example(rule, text, folder):
    """Return the kind and line of each finding, and whether the program raised."""
    if not rule.example_command:
        run = Run(folder, {"main.py": text})
        return [(each.kind, each.line) for each in run.findings], run.error is not None
    (folder / "main.py").write_text(text)
    command = [*rule.example_command.split(), "main.py", "--report", "r.json"]
    done = run_graphlens_forked(*command, cwd=folder)
    findings = json.loads((folder / "r.json").read_text())["findings"]
    return [(each["kind"], each["line"]) for each in findings], done.returncode != 0


@pytest.mark.parametrize(("rule", "text", "is_invalid"), EXAMPLES)
def test_an_example_has_findings_at_its_marked_lines_only(rule, text, is_invalid, tmp_path):
    lines = enumerate(text.splitlines(), 1)
    expected = [(rule.kind, number) for number, line in lines if line.endswith("# finding")]
    found, has_raised = run_example(rule, text, tmp_path)
    assert bool(expected) == is_invalid
    assert sorted(found) == expected
    assert is_invalid or not has_raised


def test_each_rule_has_its_own_kind_a_title_and_examples():
    assert len({rule.kind for rule in all_rules()}) == len(all_rules()) >= 12
    assert all(rule.title and rule.valid and rule.invalid for rule in all_rules())


def test_wrong_results_come_first_then_failures_then_slow_or_unknown_kinds():
    worst = ["non_finite", "no_gradient", "runs_once", "stale_value", "batch_sized_variable"]
    worst += ["unsupported_op", "failed_trace"]
    others = ["unrolled_loop", "from_a_later_release", "retracing"]
    findings = [FindingRecord(e, Source("a.py", 1, ""), None, "", []) for e in others + worst[::-1]]
    assert [each.kind for each in worst_first(findings)] == worst + others
    assert title_of("from_a_later_release") == "from_a_later_release"


@pytest.mark.subprocess
def test_rules_load_without_tensorflow():
    run_python("""
        import sys
        from graphlens.rules.registry import all_rules
        assert len(all_rules()) >= 12 and "tensorflow" not in sys.modules
    """)


NEW_RULE = '''
"""Finds `tf.print` calls that are left in a graph."""

from typing import Any, NamedTuple

from graphlens.capture.user_lines import line_of
from graphlens.location import Source
from graphlens.rules.rule import Findings, Rule, RuleContext, trace_events
from graphlens.traces.records import SiteRecord


class Print(NamedTuple):
    line: Source | None


class GraphPrint(Rule):
    kind = "graph_print"
    title = "Print in a graph"
    op_types = ("PrintV2",)
    valid = ("tf.function(lambda x: 2 * x)(tf.ones(2))",)
    invalid = ("@tf.function\\ndef f(x):\\n    tf.print(x)  # finding\\nf(1)",)

    def collect_from_op(self, op: Any) -> list[Print]:
        return [Print(line_of(op))]

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        for _, event in trace_events(site, Print):
            if event.line:
                yield self.finding(event.line, site, "This prints at each call.", "Remove it.")
'''


@pytest.fixture
def with_a_new_rule(tmp_path, monkeypatch):
    (tmp_path / "graph_print.py").write_text(NEW_RULE)
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    all_rules.cache_clear()
    yield
    all_rules.cache_clear()
    del sys.modules["graphlens.rules.graph_print"]


def test_one_new_module_is_enough_to_collect_events_and_report_them(with_a_new_rule, tmp_path):
    (rule,) = [each for each in all_rules() if each.kind == "graph_print"]
    assert run_example(rule, program(rule.valid[0]), tmp_path) == ([], False)
    assert run_example(rule, program(rule.invalid[0]), tmp_path) == ([("graph_print", 4)], False)
    assert title_of("graph_print") == "Print in a graph"
