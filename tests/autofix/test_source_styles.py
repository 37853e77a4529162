"""Patches the programs of test_fixes.py, with other names, imports, comments and line endings."""

import ast
import random
import re

import pytest

from tests.patching import Run, program
from tests.rules.test_fixes import PATCHED, PROGRAMS, check


def renamed(text):
    """The program's own functions and parameters get other names, some of them not ASCII."""
    tree = ast.parse(text)
    own = {each.name for each in tree.body if isinstance(each, ast.FunctionDef)} | {"x"}
    return re.sub(rf"""(?<![\w."'])({"|".join(own)})(?![\w"'])""", r"größe_\1", text)


def from_imports(text):
    if "import tensorflow as tf" not in text:
        return text
    imports = "import tensorflow\nfrom tensorflow import function as compiled"
    text = text.replace("tf.function", "compiled").replace("import tensorflow as tf", imports)
    return re.sub(r"\btf\.", "tensorflow.", text)


def with_tabs(text):
    return re.sub(r"(?m)^(    )+", lambda found: "\t" * (len(found.group()) // 4), text)


def with_comments(text):
    return "# Größe\n\n\n" + re.sub(r"(?m)^([^\n]*:)$", r"\1  # why (not)", text).rstrip("\n")


def as_windows_saves_it(text):
    return "\ufeff" + text.replace("\n", "\r\n")


VARIATIONS = [renamed, from_imports, with_comments, as_windows_saves_it]


@pytest.mark.slow
@pytest.mark.parametrize("name", PATCHED)
def test_a_variation(name, tmp_path):
    claim, text = PROGRAMS[name]
    choose, text = random.Random(name), program(text)
    chosen = choose.sample(range(len(VARIATIONS)), 3)
    for index in sorted(chosen):
        text = VARIATIONS[index](text)
    text = with_tabs(text) if choose.random() < 0.3 else text
    before = Run(tmp_path, {"main.py": text})
    check(claim.replace("tf.", "__import__('tensorflow')."), before)
    if "\r\n" in text:
        added = re.findall(r"(?m)^\+(?!\+\+).*\n(?!\\)", before.finding().patch)
        assert all(line.endswith("\r\n") for line in added)
