"""Finds the decorators that a patch adds to a function."""

import pytest

from graphlens.autofix.check.patched import PatchedSource
from graphlens.source.documents import Document
from graphlens.source.patch import Edit


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("^def f(): pass", ["new"]),
        ("@old\n^def f(): pass", ["new"]),
        # Copies hold the old decorator's result, so nothing can be put around it.
        ("^@old\ndef f(): pass", None),
    ],
)
def test_only_a_decorator_directly_on_the_function_is_applied(text, expected, tmp_path):
    path, at = str(tmp_path.resolve() / "main.py"), text.index("^")
    document = Document(path, text.replace("^", ""))
    names = {"old": lambda function: function}
    exec(compile(document.text, path, "exec"), names)
    source = PatchedSource([Edit(document, at, at, "@new\n")])
    added = source.added_decorators(names["f"].__code__)
    assert (added and [each.id for each in added]) == expected
