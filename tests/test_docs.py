"""Runs the manual's samples: each page's blocks in order, in an IPython session of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

import graphlens
from tests.forked_python import forked_commands, run_forked, run_graphlens_forked

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
FINDINGS = (REPOSITORY / "docs/findings.md").read_text()
EXAMPLES = dict(re.findall(r"(?ms)^## `(\w+)`$.*?^```diff\n(.*?)^```$", FINDINGS))

# What a page may take for granted. A page that starts with its own imports is given nothing.
GIVEN = """
import keras, numpy as np, pytest, tensorflow as tf
import graphlens
from tests import stories

model = stories.text_lstm()
model.compile("sgd", "mse")
tokens = np.ones((2, 5), "int32")
x, y = tokens, np.zeros((2, 10), "float32")
embed = tf.function(model.layers[0], input_signature=[tf.TensorSpec([None, None], tf.int32)])

def train():
    scale = tf.function(lambda x, by: x * by)
    for by in range(6):
        scale(tf.ones(2), by)
"""
EXPORTED = 'model.export("exported")'


def run_samples(steps):
    shell = InteractiveShell.instance()
    for language, code, status in steps:
        if language == "sh":
            done = subprocess.run(code, shell=True, stdout=subprocess.PIPE, text=True)
            assert done.returncode == status, code
            print(done.stdout)
        elif "def test_" in code:
            sys.modules["page"] = shell.user_module
            Path("test_sample.py").write_text("from page import *\n" + code)
            assert pytest.main(["-q", "test_sample.py"]) == 0, code
        else:
            shell.run_cell(code, store_history=True).raise_error()


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def samples(page):
    """Each sample as its language, its code and its exit status."""
    for language, code in blocks(page):
        if language == "python":
            yield language, code, 0
        elif language in ("sh", "console"):
            for command in re.findall(r"^(?:\$ )?(graphlens .*)", code, re.MULTILINE):
                yield "sh", command, int("# exits with 1" in command)


def script_that_traces(times):
    case = (REPOSITORY / "tests/cases/step_outside_its_class.py").read_text()
    return re.sub(r"  # expect.*", "", case).replace("range(300)", f"range({times})")


def without_times(text):
    return re.sub(r"[\d.]+ m?s, \d+% of the run|\d+\.\d+ -> \d+\.\d+", "", text).split()


@pytest.mark.subprocess
@pytest.mark.parametrize("page", [p for p in PAGES if any(samples(p))], ids=lambda p: p.stem)
def test_the_samples_run(page, tmp_path):
    steps = list(samples(page))
    python = [code for language, code, _ in steps if language == "python"]
    needs_export = any("exported" in code for _, code, _ in steps)
    if needs_export or (python and not python[0].startswith("import ")):
        steps.insert(0, ("python", GIVEN + EXPORTED * needs_export, 0))
    transcripts = [code for language, code in blocks(page) if language == "console"]
    # Only a page that shows the output needs the 300 traces, which take seconds.
    (tmp_path / "train.py").write_text(script_that_traces(300 if transcripts else 6))

    done = run_forked(
        run_samples,
        steps,
        cwd=tmp_path,
        PATH=f"{forked_commands()}{os.pathsep}{os.environ['PATH']}",
        PYTHONPATH=str(REPOSITORY),
        IPYTHONDIR=str(tmp_path / "ipython"),
    )

    assert done.returncode == 0, done.stdout + done.stderr
    for transcript in transcripts:
        shown = transcript.partition("\n")[2]
        assert " ".join(without_times(shown)) in " ".join(without_times(done.stdout))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_make_targets_exist_and_no_block_escapes_the_run(page):
    text = page.read_text()
    assert {language for language, _ in blocks(page)} <= {"python", "sh", "console", "text", "diff"}
    targets = re.search(r"\.PHONY:(.*)", (REPOSITORY / "Makefile").read_text())[1].split()
    assert set(re.findall(r"(?:`|^ *)make (?:-s )?([\w-]+)", text, re.MULTILINE)) <= set(targets)
    for link in re.findall(r'(?:\]\(|src(?:set)?=")(?!https:)([^)"]+)[)"]', text):
        name, _, anchor = link.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = PAGES[0].read_text(), (REPOSITORY / "docs/reference.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in graphlens.__all__ if not re.search(rf"`{name}[`(]", reference)] == []


@pytest.mark.subprocess
@pytest.mark.parametrize("kind", EXAMPLES)
def test_a_findings_example_raises_it_and_the_fix_removes_it(kind, tmp_path):
    for other_side, expected in (("+", [kind]), ("-", [])):
        lines = [line[1:] for line in EXAMPLES[kind].splitlines() if line[:1] != other_side]
        script = "\n".join(["import numpy as np", "import tensorflow as tf", *lines])
        (tmp_path / "main.py").write_text(script)
        flags = ["--report", "r.json", *["--catch-nan"] * (kind == "non_finite")]
        flags += ["--profile"] * (kind in ("slow_input", "eager_loop"))
        done = run_graphlens_forked("run", "main.py", *flags, cwd=tmp_path)
        findings = json.loads((tmp_path / "r.json").read_text())["findings"]
        assert [each["kind"] for each in findings] == expected, done.stderr
    assert done.returncode == 0, done.stderr
