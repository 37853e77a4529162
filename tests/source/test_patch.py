"""A diff and a check of syntax look only near the edits, and must agree with the whole text."""

import ast
import random
import subprocess

import pytest

from graphlens.source.documents import Document
from graphlens.source.parsed_module import ParsedModule
from graphlens.source.patch import Edit, NoPatch, Patch, applied

PROGRAM = """\
import os
a = 1; b = 2
c = 3

@decorated
def step(x):
    # A comment.
    y = x + 1
    z = y * 2
    for each in range(3):
        y += each
        z -= 1
        if y > z:
            y = 0
        elif y:
            z = 0
        else:
            pass
    return (
        y
    )

class Model:
    size = 1
    rate = 2
    def call(self): return 1

d = step(a)
e = step(b)
f = step(c)
"""
TEXTS = ("", "x", "(", ")", "\n", "q = 1\n", "    q = 1\n", "        q = 1\n\n", "else:\n")


def random_edits(rng, document):
    places = [*document.starts, *range(0, len(document.text), 7)]
    starts = sorted(rng.sample(sorted(set(places)), min(rng.randint(1, 4), len(set(places)))))
    ends = [*starts[1:], len(document.text)]
    return [
        Edit(document, start, min(start + rng.choice((0, 0, 1, 12)), end), rng.choice(TEXTS))
        for start, end in zip(starts, ends, strict=True)
    ]


def test_git_applies_the_diff_of_any_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, expected, diffs = random.Random(0), {}, []
    for number in range(300):
        lines = rng.choices(["same\n", "\n", "other\n"], k=rng.choice((0, 1, 5, 40)))
        encoding = rng.choice(("utf-8", "utf-8-sig")) if lines else "utf-8"
        path = tmp_path.resolve() / f"{number}.py"
        document = Document(str(path), "".join(lines) + rng.choice(("", "end")), None, encoding)
        path.write_bytes(document.text.encode(encoding))
        patch = Patch.of(random_edits(rng, document), True, "")
        expected[path] = patch.changes[0][1].text.encode(encoding)
        diffs.append(patch.diff)
    subprocess.run(
        ["git", "apply", "--whitespace=nowarn"], input="".join(diffs).encode(), check=True
    )
    assert {path: path.read_bytes() for path in expected} == expected


def test_a_diff_has_only_the_edited_lines_and_three_around_them():
    document = Document("", "x = 1\n" * 1000, 1)
    edits = [Edit(document, 6 * line + 4, 6 * line + 5, "2") for line in (10, 11, 900)]
    around = " x = 1\n" * 3
    assert Patch.of(edits, True, "").diff == (
        "--- Cell [1]\n+++ Cell [1]\n"
        f"@@ -8,8 +8,8 @@\n{around}-x = 1\n-x = 1\n+x = 2\n+x = 2\n{around}"
        f"@@ -898,7 +898,7 @@\n{around}-x = 1\n+x = 2\n{around}"
    )


@pytest.mark.filterwarnings("ignore:invalid decimal literal")
def test_edits_are_refused_exactly_where_python_refuses_the_whole_text():
    code, rng, valid = ParsedModule(Document("a.py", PROGRAM)), random.Random(0), 0
    for _ in range(1500):
        edits = random_edits(rng, code.document)
        try:
            ast.parse(applied(PROGRAM, edits))
        except SyntaxError:
            with pytest.raises(NoPatch, match="cannot be read as Python"):
                code.check_syntax(edits)
        else:
            valid += 1
            code.check_syntax(edits)
    assert valid > 50
