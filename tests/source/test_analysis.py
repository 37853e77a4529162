"""The analysis of Python source. These tests need no TensorFlow."""

import ast
import runpy
import symtable
import textwrap

import pytest

from graphlens.location import Source
from graphlens.source import loops, side_effects, slicing, syntax
from graphlens.source.documents import Document, decoded
from graphlens.source.literals import SourceText
from graphlens.source.parsed_module import ParsedModule
from graphlens.source.patch import Edit, NoPatch, Patch
from graphlens.source.reads import reads_of
from graphlens.source.scopes import names_bound
from graphlens.source.statements import Statements
from graphlens.source.syntax import every


def module(text, cell=None):
    return ParsedModule(Document("" if cell else "/train.py", textwrap.dedent(text), cell))


def function(text):
    return module(text).tree.body[0]


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "train.py"
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return str(path)

    return write


SCOPES = """
import os.path, math as m
total = 0
def outer(a, *rest, b=total):
    global total
    import json
    count = total = 0
    def inner(c):
        nonlocal count
        count = d = c + a
        return lambda e: e + d
    class Local:
        size = 1
    try:
        with open(a) as file: pass
    except OSError as error: pass
"""


def test_the_locals_of_each_function_are_those_that_python_finds():
    code = module(SCOPES)

    def tables(table):
        return [table, *(each for child in table.get_children() for each in tables(child))]

    by_line = {t.get_lineno(): t for t in tables(symtable.symtable(SCOPES, "train.py", "exec"))}
    assert len(code.functions) == 3
    for each in code.functions:
        assert set(code.bindings(each)) == set(by_line[each.lineno].get_locals())
    assert set(code.bindings(code.tree)) == {"os", "m", "total", "outer"}


def test_a_method_does_not_see_the_names_of_its_class():
    code = module("size = 1\nclass A:\n    size = 2\n    def f(self, n=size): return size\n")
    default, in_body = code.named["size"][2:]
    assert isinstance(code.home("size", default), ast.ClassDef)
    assert code.home("size", in_body) is code.tree


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("a, (b, *c) = [x for x in rows]", {"a", "b", "c"}),
        ("import os.path, numpy as np", {"os", "np"}),
        ("def f(x):\n y = x", {"f"}),
        ("for i in rows:\n def g(): z = 1\n self.n = i", {"i", "g"}),
    ],
)
def test_a_statement_binds_only_names_of_its_own_scope(statement, names):
    assert names_bound(function(statement)) == names


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("x = 1\nx = 2\nuse(x)", {2}),
        ("x = 1\nif c:\n x = 2\nuse(x)", {1, 2}),
        ("x = 1\nif c:\n x = 2\nelse:\n x = 3\nuse(x)", {2, 3}),
        ("x = 1\nfor i in c:\n use(x)\n x = 2", {1, 2}),
        ("if c:\n x, y = 2, 3\nuse(x)", {2, None}),
    ],
)
def test_a_read_gets_the_assignments_that_can_reach_it(body, values):
    code = module(body)
    stores = code.reaching(*code.uses("x", code.tree))
    assert {each and code.value_of(each).value for each in stores} == values


def test_the_reads_of_a_function_tell_its_locals_from_outer_names():
    found = reads_of(
        function("""
        def step(self, x):
            global calls
            import random
            calls = y = x * config.rates["a"]
            self.last = [k for k in y]
            print(unused)
        """)
    )
    assert (found.own, found.stored) == ({"y", "k"}, {"calls", "last"})
    chains = {each.chain.text() for each in found.reads}
    assert "config.rates['a']" in chains and not chains & {"config", "unused"}


def test_a_read_after_an_early_return_depends_on_its_test():
    found = reads_of(function("def f():\n if skip:\n  return 0\n return rate"))
    (guard,) = next(each.guards for each in found.reads if each.chain.root == "rate")
    assert (guard.test.id, guard.wanted, list(guard.lines)) == ("skip", False, [4])


def test_code_that_is_meant_to_run_once_is_no_side_effect():
    step = function("""
        def step(self):
            if self.mask is None:
                self.mask = make_mask()
            with tf.init_scope():
                set_up()
            self.calls += 1
        """)
    found = [ast.unparse(node) for node, _ in side_effects.candidates(step)]
    assert found == ["self.calls += 1"]


@pytest.mark.parametrize("magic", ["%time y = 1", "!ls", "%time for i in x: pass", "%%time"])
def test_magics_do_not_move_the_code_of_a_cell(magic):
    code = module(f"{magic}\nx = f('é', 2)\n", cell=1)
    (call,) = every(code.tree, ast.Call)
    assert code.text(call.args[1]) == "2" and code.place(call).line == 2


def test_text_that_is_not_python_gives_no_patch_and_an_empty_tree(write):
    with pytest.raises(NoPatch, match="cannot be read as Python"):
        module("def (")
    assert syntax.parse(write("def (")).functions == syntax.parse("missing.py").functions == []


def test_a_code_object_leads_to_its_definition_unless_two_fit(write):
    file = write("""
        @(lambda f: f)
        def step(x): pass
        a, b, c = lambda x: 1, lambda x: 2, lambda y: 3
        """)
    names, tree = runpy.run_path(file), syntax.parse(file)
    step, a, c = (tree.definition_of(names[each].__code__) for each in ("step", "a", "c"))
    assert (step.name, a, c.body.value) == ("step", None, 3)


def test_loops_are_found_within_the_lines_own_function(write):
    file = write("""
        for epoch in epochs:
            def step(x):
                for t in range(2, 12):
                    for layer in layers:
                        x = layer(x) * x * x
        """)
    found = syntax.parse(file).loops_around(5)
    assert [each.lineno for each in found] == [3, 4]
    assert list(map(loops.literal_iterations, found)) == [10, None]
    assert list(map(loops.is_counting_loop, found)) == [True, False]


def test_a_statement_names_what_takes_its_last_value(write):
    file = write("a, b = b, a + b\nself.h = f(\n  x)\nrows = [f(x)]\np = 1; q = 2\n")
    found = [Statements().at(file, line).targets for line in range(1, 6)]
    assert found == [("b",), ("h",), ("h",), (), ()]


def test_only_the_calls_that_lead_to_a_line_are_found(write):
    file = write("""
        model = Dense(1)
        def build(model):
            return Stack([Dense(2), model])
        head = Dense(3)
        sizes = [head for head in range(2)]
        model = build(head)
        model.add(Dense(4))
        other = Dense(5)
        model(x)
        """)
    found = slicing.calls_behind([Source(file, 9, "")], {"Dense"})
    assert sorted(each.call.args[0].value for each in found) == [2, 3, 4]


def test_a_patch_keeps_the_files_line_endings_and_refuses_overlaps():
    document = decoded("/train.py", b"a = 1\r\nb = 2\r\n")
    patch = Patch.of([Edit(document, 4, 5, "10")], True, "")
    assert patch.changes[0][1].text == "a = 10\r\nb = 2\r\n" and "+a = 10\r\n" in patch.diff
    with pytest.raises(NoPatch, match="overlap"):
        Patch.of([Edit(document, 0, 5, ""), Edit(document, 4, 6, "")], True, "")


def test_source_text_holds_only_what_is_written_in_it():
    source = SourceText(["class TwoHeadNet: image_mean = [0.485, 0.456]; name = f'block{i}'"])
    assert source.has_name("block12") and not source.has_name("block98765")
    assert source.has_numbers([0.485, 0.456]) and not source.has_numbers([0.456, 0.485])
    assert all(map(source.has_word_part, ["head", "image", "Mean"]))
    assert not any(map(source.has_word_part, ["age", "hea"]))
