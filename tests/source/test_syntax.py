import ast
import gc

from graphlens.source import syntax


def test_a_parse_during_a_collection_does_not_break_ours():
    """Another thread's AutoGraph can parse while a finalizer runs."""

    def parse(*_):
        ast.parse("x")

    text = "y = f(g(1), [2, 3])\n" * 2000
    gc.callbacks.append(parse)
    try:
        tree, _ = syntax.parse_text(text, False)
    finally:
        gc.callbacks.remove(parse)
    assert len(tree.body) == 2000
